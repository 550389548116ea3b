"""Our exact path against what upstream's code made of the same tiny checkpoints."""

import numpy as np
import pytest

from tests.support.signals import snr_db
from tests.upstream.cases import CASES, MIN_SNR_DB

CODES_ONLY = [case for case in CASES if case.codes_only]


@pytest.mark.parametrize("case", [case for case in CASES if case not in CODES_ONLY], ids=str)
def test_codes_and_audio_are_upstreams_whole_and_streamed(tiny, case):
    model, expected = tiny(case.kind), dict(np.load(case.path))
    speech = model.synthesize(**case.request())
    assert speech.codes.tolist() == expected["codes"].tolist()
    assert speech.sample_rate == expected["sample_rate"]
    assert snr_db(expected["audio"], speech.audio) > MIN_SNR_DB
    assert snr_db(expected["audio"], np.concatenate(list(model.stream(**case.request())))) > MIN_SNR_DB


@pytest.mark.parametrize("case", CODES_ONLY, ids=str)
def test_codes_are_upstreams_where_its_audio_is_not_recorded(tiny, case):
    model, expected = tiny(case.kind), dict(np.load(case.path))["codes"].tolist()
    assert model.synthesize(**case.request()).codes.tolist() == expected
    assert model.stream(**case.request()).collect().codes.tolist() == expected
