import random

from nnloop.protocol import NNLoopError
from nnloop.runtime.media.metadata import Metadata, Normalization, read_metadata
from support.data import needs_data, zoo_input, zoo_path

pytestmark = needs_data


def test_normalisation_sample_rate_and_labels():
    deeplab = read_metadata(zoo_path("deeplabv3").read_bytes())
    assert (deeplab.name, deeplab.labels[8]) == ("DeepLabV3", "cat")
    assert deeplab.input(0).normalization == Normalization((127.5,), (127.5,))
    yamnet = read_metadata(zoo_path("yamnet_audio_classifier_with_metadata").read_bytes())
    assert yamnet.input(0).sample_rate == 16000
    assert list(yamnet.labels.names.values()) == zoo_input("yamnet_labels.txt").read_text().splitlines()
    assert read_metadata(zoo_path("kws_ref_model").read_bytes()) == Metadata()


def test_damaged_metadata_is_read_or_refused():
    content, generator, outcomes = zoo_path("mobilenet_v1_0.25_128_quant").read_bytes(), random.Random(0), set()
    start = content.index(b"M001") - 4
    for _ in range(150):
        damaged = bytearray(content)
        damaged[generator.choice([start + generator.randrange(600), -generator.randrange(1, 90)])] ^= 0xFF
        try:
            outcomes.add(type(read_metadata(bytes(damaged))))
        except NNLoopError:
            outcomes.add(NNLoopError)
    assert outcomes == {Metadata, NNLoopError}
