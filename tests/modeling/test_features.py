"""Our signal processing against torchaudio's, which the models were trained with."""

import pytest
import torch
import torchaudio

from tests.support.signals import snr_db
from xinference_tts_plugin.modeling.spectra import Mel
from xinference_tts_plugin.thirdparty.cosyvoice3.features import kaldi_bands, sinc_resample

NOISE = 0.1 * torch.randn(20_011, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("new", [16000, 24000])
@pytest.mark.parametrize("old", [8000, 16000, 22050, 44100, 48000, 384_000])
def test_resampling(old, new):
    expected, actual = torchaudio.transforms.Resample(old, new)(NOISE), sinc_resample(NOISE, old, new)
    assert expected.shape == actual.shape
    assert torch.equal(expected, actual) or snr_db(expected, actual) > 90


def test_a_rate_with_no_common_factor_needs_no_table_of_their_product():
    assert snr_db(sinc_resample(NOISE[:2000], 384_000, 16000)[:40], sinc_resample(NOISE, 383_999, 16000)[:40]) > 40


def test_kaldi_bands():
    expected = torchaudio.compliance.kaldi.fbank(NOISE[None], num_mel_bins=80, dither=0, sample_frequency=16000)
    torch.testing.assert_close(kaldi_bands(NOISE), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("rate", "fft", "bands", "low"), [(16000, 1024, 128, 10), (44100, 2048, 160, 0)])
def test_mel(rate, fft, bands, low):
    scale = {"n_mels": bands, "f_min": low, "norm": "slaney", "mel_scale": "slaney"}
    expected = torchaudio.transforms.MelSpectrogram(rate, fft, hop_length=320, power=1, **scale)(NOISE)
    assert snr_db(expected, Mel(rate, fft, 320, bands, low=low, centred=True)(NOISE)) > 90
