"""A run from its lines to its result. Under `accelerate launch` every process follows it, and the first one writes."""

import gc
import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from .. import catalog
from ..backends import resolve_placement
from ..checkpoints.manifest import Manifest
from ..errors import InvalidRequest, TrainingFailed, summary
from ..modeling.tunable import TunableFamily, write_speakers
from ..utils.files import DiskFull, write_file
from ..utils.heap import return_freed_memory
from ..utils.progress import ProgressTracker, deferring_interrupts, progress_bars, say
from .cache import RecordingCache
from .curve import draw_curve
from .dataset import Recording, inspect, prepare_texts
from .examples import Encoder, Example, batch_indices, references, split
from .finetuning import cannot_be_tuned
from .layouts import Line
from .memory import check_memory, is_out_of_memory
from .methods import train_all, train_lora
from .run_folder import OPTIMIZER, RunFolder, StepRecord, step_of
from .samples import speak_sample
from .schedule import Schedule
from .settings import Settings
from .trainer import Trainer, start_accelerator

FULL_CHECKPOINTS = 2  # that are kept; all of LoRA's are, being small


def train(lines: Sequence[Line], base: catalog.Location, folder: RunFolder, settings: Settings) -> None:
    with ExitStack() as stack, _explaining_failures(folder):
        run = Run(base, folder, settings, stack)
        run.prepare(lines)
        if run.claim_folder():
            run.train()
            run.publish()
        run.say(f"{folder.path} is ready. Its voices: {', '.join(speaker.name for speaker in run.speakers)}.")
    run.accelerator.end_training()


class Run:
    def __init__(self, base: catalog.Location, folder: RunFolder, settings: Settings, stack: ExitStack) -> None:
        self.base, self.folder, self.settings, self._stack = base, folder, settings, stack
        placement = resolve_placement(settings.device, settings.dtype, "exact", "torch")
        self.accelerator = start_accelerator(placement)
        self.is_main = self.accelerator.is_main_process
        self.device = torch.device(placement.device)
        if self.accelerator.num_processes > 1 and self.device.type == "cuda":
            self.device = self.accelerator.device
        self.dtype: torch.dtype = getattr(torch, placement.dtype)
        self.tracker = ProgressTracker(stack.enter_context(progress_bars()) if self.is_main else None, None)

    def say(self, line: str) -> None:
        if self.is_main:
            say(line)

    def prepare(self, lines: Sequence[Line]) -> None:
        """The quick checks come first. The other processes wait for the first, and then find its work in the cache."""
        settings, cache = self.settings, RecordingCache.configured(self.folder.cache)
        with self.accelerator.main_process_first():
            self.dataset = dataset = inspect(lines, settings, cache, self.tracker)
            self.family = family = self._open_base()
        self.rank = (settings.rank or family.recipe.rank) if settings.method == "lora" else None
        check_memory(family, self.rank, self.dtype, self.device, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        # Of the transcripts as they were written, since a later release may read them differently.
        self.inputs = {"base": family.weights_digest(), "data": dataset.digest()}
        self.folder.continues(settings, self.inputs)

        with self.accelerator.main_process_first():
            prepare_texts(dataset, settings, family.capabilities.tags, cache, self.tracker)
            for line in dataset.report():
                self.say(line)
            family.model.to(self.device)  # the encoders run where it is
            self.encoder, known = Encoder(family, cache), len(dataset.unusable)
            dataset.refine(self._encoded, "encoding", self.tracker)
            for refused in dataset.unusable[known:]:
                self.say(refused.complaint())
            prompts = references(dataset.recordings, dataset.voices(settings.voice))
            self.speakers = [self.encoder.speaker(recording) for recording in prompts]
        family.release_encoders()
        return_freed_memory()

        self.voices = {speaker.name: family.trained_voice(speaker) for speaker in self.speakers}
        self.training, self.held_out = split(dataset.recordings, prompts, settings.validation, settings.seed)
        self.schedule = Schedule.of(settings, family.recipe, len(self.training))
        if self.schedule.batch_size < (processes := self.accelerator.num_processes):
            raise InvalidRequest(
                f"A batch has {self.schedule.batch_size} recordings, too few for {processes} processes. "
                "Raise --batch-size, add recordings, or start fewer processes."
            )

    def claim_folder(self) -> bool:
        """Whether there is anything left to do. Nothing of an earlier run is removed before this."""
        if self.is_main:
            self._stack.enter_context(self.folder.locked())
        continues = self.folder.continues(self.settings, self.inputs)
        last = self.folder.last_checkpoint() if continues else None
        if last and step_of(last) > self.schedule.steps:
            raise InvalidRequest(f"{self.folder.path} is at step {step_of(last)} already. Give more --steps than that.")
        done = last is not None and step_of(last) == self.schedule.steps and self.folder.is_finished()
        self.accelerator.wait_for_everyone()
        if done:
            self.say("This training has already finished. To run it anew, add --overwrite.")
        elif self.is_main:
            if not continues:
                self.folder.clear(result=self.settings.overwrite)
            self.folder.begin(self.settings, self.inputs, self.schedule.steps, self.dataset.recordings)
        self.accelerator.wait_for_everyone()
        return not done

    def train(self) -> None:
        schedule, trainer, last = self.schedule, self._start_trainer(), self.folder.last_checkpoint()
        processes = self.accelerator.num_processes
        where = self.device if processes == 1 else f"{self.device.type} in {processes} processes"
        self.say(
            f"Training {sum(weight.numel() for weight in trainer.weights.parameters.values()):,} weights on "
            f"{where}, in {str(self.dtype).removeprefix('torch.')}: {schedule.steps} steps of "
            f"{schedule.batch_size} recordings at a rate of {schedule.peak_rate:g}. Held out: {len(self.held_out)}."
        )
        saved = step_of(last) if last else 0
        if last:
            self.say(f"Resuming after step {saved}.")
            trainer.weights.load(last)
            trainer.load_state(last / OPTIMIZER)
            if self.is_main and not self.folder.sample(last).exists():
                self._show(last)

        self.tracker.begin("training", schedule.steps, schedule.steps - saved)
        with deferring_interrupts() as interrupted:
            for step in range(saved + 1, schedule.steps + 1):
                record = self._step(trainer, step)
                stopping = trainer.any_process(interrupted.is_set()) and step < schedule.steps
                if schedule.saves_after(step) or stopping:
                    self._save(trainer, record)
                elif self.is_main:
                    self.folder.record(record)
                self.tracker.advance(1, f"step {step}/{schedule.steps}, loss {record.loss:.4f}")
                if stopping:
                    raise KeyboardInterrupt

    def publish(self) -> None:
        self.accelerator.free_memory()
        del self.family, self.encoder
        gc.collect()
        if self.is_main and (last := self.folder.last_checkpoint()):
            with self.folder.new_result(step_of(last)) as result:
                if self.rank is None:
                    catalog.open_family(last, self.settings.hub)[1].save(result)  # type: ignore[attr-defined]
                else:
                    result.mkdir()
                    for path in filter(Path.is_file, last.iterdir()):
                        shutil.copyfile(path, result / path.name)
        self.accelerator.wait_for_everyone()

    def _open_base(self) -> TunableFamily:
        _, family = catalog.open_family(self.base.folder or self.base.name, self.settings.hub)
        if not isinstance(family, TunableFamily) or not family.capabilities.clones:
            raise cannot_be_tuned(self.base.name)
        return family

    def _encoded(self, recording: Recording) -> Recording:
        self.encoder.codes(recording)
        return recording

    def _start_trainer(self) -> Trainer:
        if self.rank is None:
            weights = train_all(self.family)
        else:
            base = str(self.base.folder or next(iter(self.base.entry.hubs.values())).id)
            weights = train_lora(self.family, self.rank, self.dtype, self.settings.seed, base)
        return_freed_memory()
        return Trainer(self.family, weights, self.dtype, self.accelerator)

    def _own_share(self, recordings: Sequence[Recording]) -> Iterator[Example]:
        for recording in recordings[self.accelerator.process_index :: self.accelerator.num_processes]:
            yield Example(recording.text, self.encoder.codes(recording), self.voices[recording.speaker])

    def _step(self, trainer: Trainer, step: int) -> StepRecord:
        start = time.monotonic()
        indices = batch_indices(len(self.training), self.schedule.batch_size, self.settings.seed, step)
        examples = list(self._own_share([self.training[index] for index in indices]))
        loss = _finite(trainer.step(examples, self.schedule.learning_rate(step)), step)
        return StepRecord(step, loss, round(time.monotonic() - start, 3))

    def _save(self, trainer: Trainer, record: StepRecord) -> None:
        # The step may have ruined the weights, so some loss is computed even with nothing held out.
        loss = _finite(trainer.evaluate(self._own_share(self.held_out or self.training[:1])), record.step)
        if self.is_main:
            self.folder.record(replace(record, validation_loss=loss if self.held_out else None))
            with self.folder.new_checkpoint(record.step, FULL_CHECKPOINTS if self.rank is None else None) as folder:
                trainer.weights.save(folder)
                trainer.save_state(folder / OPTIMIZER)
                base = str(self.base.folder or self.base.name)
                write_speakers(
                    folder, self.speakers, Manifest(base=base, base_digest=self.inputs["base"], step=record.step)
                )
            validation = f", validation loss {loss:.4f}" if self.held_out else ""
            self.say(f"Saved step {record.step}: loss {record.loss:.4f}{validation}.")
            if last := self.folder.last_checkpoint():
                self._show(last)
        self.accelerator.wait_for_everyone()

    def _show(self, checkpoint: Path) -> None:
        """Draw the curve, and speak a text that the first voice was not trained on, if there is one."""
        write_file(self.folder.curve, draw_curve(self.folder.records()))
        voice = self.speakers[0].name
        spoken = next(recording.text for recording in [*self.held_out, *self.training] if recording.speaker == voice)
        text = self.settings.sample_text or spoken
        speak_sample(checkpoint, text, self.folder.sample(checkpoint), str(self.device), self.settings)


class _NotFinite(Exception):
    pass


def _finite(loss: float, step: int) -> float:
    if not math.isfinite(loss):
        raise _NotFinite(f"The loss turned NaN at step {step}.")
    return loss


@contextmanager
def _explaining_failures(folder: RunFolder) -> Iterator[None]:
    def kept() -> str:
        last = folder.last_checkpoint()
        return f"The last good checkpoint is {last}." if last else "There is no checkpoint yet."

    try:
        yield
    except _NotFinite as error:
        resume = ", and --resume to go on from that checkpoint" if folder.last_checkpoint() else ""
        raise TrainingFailed(f"{error} {kept()} Run again with a lower --learning-rate{resume}.") from None
    except DiskFull as error:
        raise TrainingFailed(f"{error} {kept()} The same command resumes.") from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingFailed(
            f"The training ran out of memory. {kept()} Free some memory and run the same command, or use "
            f"--method lora, shorter recordings or a smaller model. ({summary(error)})"
        ) from error
