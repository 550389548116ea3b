"""Which files a book becomes."""

from dataclasses import dataclass
from pathlib import Path

from ..audio.encoding import FILE_FORMATS, format_of, least_rate
from ..audio.mastering import STANDARDS, Standard
from ..audio.mixing import AudioOptions
from ..audio.subtitles import SUBTITLES
from ..errors import InvalidRequest, unknown
from ..utils.files import check_writable
from ..utils.labels import file_name

LOWEST_PEAK_LIMIT = -18.0  # dB


@dataclass(frozen=True)
class Output:
    path: Path  # its extension is the format
    per_chapter: bool = False  # `book.mp3` then stands for `book/01 Title.mp3` and so on
    subtitles: str | None = "srt"
    bitrate: int | None = None  # kbit/s
    peak_limit: float | None = None  # dB
    master: str | None = None  # a shop's rules, which also ask for a file per chapter

    def __post_init__(self) -> None:
        format = format_of(self.path, FILE_FORMATS)
        if self.subtitles is not None and self.subtitles not in SUBTITLES:
            raise unknown("subtitle format", self.subtitles, SUBTITLES)
        if self.master is not None and self.master not in STANDARDS:
            raise unknown("mastering", self.master, STANDARDS)
        if (rules := self.standard) and (format != rules.format or self.bitrate not in (None, rules.bitrate)):
            raise InvalidRequest(
                f"{self.master} takes {rules.format} at {rules.bitrate} kbit/s. "
                f"Name an output that ends in .{rules.format}, and no other bitrate."
            )
        if self.bitrate is not None:
            least_rate(format, self.bitrate)
        if self.peak_limit is not None and not LOWEST_PEAK_LIMIT <= self.peak_limit <= 0:
            raise InvalidRequest(f"Invalid peak limit {self.peak_limit:g}: the range is {LOWEST_PEAK_LIMIT:g} to 0 dB.")
        check_writable(self.path)
        if self.is_split and self.folder.is_file():
            raise InvalidRequest(f"The chapters would go into {self.folder}, which is a file. Name another output.")

    @property
    def standard(self) -> Standard | None:
        return STANDARDS[self.master] if self.master else None

    @property
    def is_split(self) -> bool:
        return self.per_chapter or self.master is not None

    @property
    def format(self) -> str:
        return format_of(self.path, FILE_FORMATS)

    @property
    def folder(self) -> Path:
        return self.path.with_suffix("")

    def audio_options(self, asked: AudioOptions) -> AudioOptions:
        """With the sample rate that the mastering needs. A rate that was asked for must suit it and the bitrate."""
        if rules := self.standard:
            if asked.sample_rate not in (None, rules.sample_rate):
                raise InvalidRequest(f"{self.master} takes {rules.sample_rate} Hz. Leave the sample rate out.")
            return asked.model_copy(update={"sample_rate": rules.sample_rate})
        if self.bitrate and asked.sample_rate and asked.sample_rate < (least := least_rate(self.format, self.bitrate)):
            raise InvalidRequest(
                f"{self.bitrate} kbit/s needs at least {least} Hz. Raise the rate or lower the bitrate."
            )
        return asked

    def chapter_path(self, number: int, count: int, title: str) -> Path:
        """The number in front rules out Windows' device names, such as CON."""
        return self.folder / (f"{number:0{max(2, len(str(count)))}} {file_name(title)}".strip() + self.path.suffix)

    def files_of(self, path: Path) -> list[Path]:
        """An audio file, and its subtitles if there are any."""
        return [path, path.with_suffix(f".{self.subtitles}")] if self.subtitles else [path]
