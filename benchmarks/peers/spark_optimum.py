"""SparkAudio's code with its language model as optimum-intel exports it to OpenVINO. The codec stays in PyTorch."""

from __future__ import annotations

import os
from pathlib import Path

from benchmarks.peers import spark
from benchmarks.worker import Job, Speak

REQUIREMENTS = (*spark.REQUIREMENTS, "optimum-intel==2.4.0")
DTYPES = ("int8", "float32")  # of the weights


def recognises(folder: Path) -> bool:
    """It is nobody's upstream: `--optimum-intel` asks for it."""
    return False


def load(job: Job, dtype: str) -> Speak:
    os.environ["CI"] = "true"  # or OpenVINO's tools would report their use to Intel
    from optimum.intel import OVModelForCausalLM

    settings = {"INFERENCE_NUM_THREADS": job.threads}
    folder = Path(job.model_path, "LLM")
    return spark.load(
        job,
        "float32",
        OVModelForCausalLM.from_pretrained(folder, export=True, load_in_8bit=dtype == "int8", ov_config=settings),
    )
