import json
import random
import struct

import pytest

from nnloop.device import LayerSpan
from nnloop.protocol import NNLoopError
from nnloop.runtime.timeline import Inference, Layer, Network, StepRun, Timeline, encode, read_armnn
from nnloop.runtime.timeline.armnn import packets
from nnloop.runtime.timeline.armnn.packets import Event, Label, read_records, split_packets, static_guid
from support.data import DATA, needs_data


@pytest.fixture
def capture():
    return (DATA / "reference/armnn-capture.bin").read_bytes()


def normalization_timeline(backend="CpuRef", name="normalization"):
    layers = (Layer(-1, "input", "INPUT"), Layer(0, name, "LRN", (-1,)), Layer(-2, "output", "OUTPUT", (0,)))
    network = Network("net", layers, process_id=4321, loaded_ns=5)

    def inference(at):
        step = StepRun(0, backend, 4321, 77, at, at + 10, at + 50, [LayerSpan((0,), at + 20, at + 40)])
        return Inference(network, at, at + 60, [step])

    return Timeline((inference(100), inference(200)))


def normalised(stream, process_id):
    """The records, with no times, thread or process ids, and dynamic GUIDs numbered as they appear."""
    numbers = {}

    def guid(value):
        if value == static_guid(str(process_id)):
            return "process id"
        return value if value >> 63 else numbers.setdefault(value, len(numbers))

    def fields(record):
        if isinstance(record, Label):
            return guid(record.guid), record.text.replace(str(process_id), "process id")
        if isinstance(record, Event):
            return guid(record.guid)
        return [value if field == "link" else guid(value) for field, value in record._asdict().items()]

    return [(type(record), fields(record)) for record in read_records(stream)]


def message_sizes(stream):
    return [8 + len(body) for kind, body in split_packets(stream) if kind == packets.MESSAGES]


@needs_data
def test_the_capture_is_read_whole(capture):
    assert sum(8 + len(body) for _, body in split_packets(capture)) == len(capture) == 5313
    first, second = read_armnn(capture).inferences
    assert first.network is second.network
    assert first.network.process_id == 9522
    assert [(layer.name, layer.producers) for layer in first.network.layers] == [
        ("input", ()),
        ("normalization", (0,)),
        ("output", (1,)),
    ]
    (step,) = first.steps
    assert (first.start_ns, first.end_ns, step.device) == (1710086537349, 1710086592722, "CpuRef")
    assert step.spans[1] == ((1,), 1710086555586, 1710086590588)


@needs_data
def test_our_stream_equals_the_capture_record_for_record(capture):
    ours = encode(normalization_timeline(), "armnn")
    assert normalised(ours, 4321) == normalised(capture, 9522)
    assert message_sizes(ours) == message_sizes(capture)
    our_packets, their_packets = list(split_packets(ours)), list(split_packets(capture))
    assert [kind for kind, _ in our_packets] == [kind for kind, _ in their_packets]
    assert our_packets[2:4] == their_packets[2:4]  # the message directory and the well-known labels, to the byte
    assert our_packets[0][1][:12] == their_packets[0][1][:12]
    assert our_packets[0][1][-108:] == their_packets[0][1][-108:]  # the table of packet versions


@needs_data
def test_the_capture_survives_a_round_trip_with_its_times(capture):
    def events(stream):
        return [record[:2] for record in read_records(stream) if isinstance(record, Event)]

    again = encode(read_armnn(capture), "armnn")
    assert normalised(again, 9522) == normalised(capture, 9522)
    assert events(again) == events(capture)


@needs_data
def test_the_capture_becomes_a_trace(capture):
    events = json.loads(encode(read_armnn(capture)))["traceEvents"]
    layers = [event for event in events if event.get("cat") == "layer"]
    assert [event["name"] for event in layers] == ["input", "normalization", "output"] * 2
    assert layers[1]["dur"] == 35.002


@pytest.mark.parametrize(("backend", "size"), [("CpuRef", 164), ("vsi-npu", 164), ("cpu", 160)])
def test_packet_sizes(backend, size):
    structure = 900 - (164 - size)
    assert message_sizes(encode(normalization_timeline(backend), "armnn")) == [460, structure, *[size, size, 1008] * 2]


def test_static_guids():
    assert static_guid("name") == 0x909D3EEBF6BFCD62
    assert static_guid("workload") == 0xD9F0B6A9AF97C96E
    assert static_guid("workload_execution") == 0x8D2AC15CCAA455B3


@pytest.mark.parametrize(("name", "stored"), [("caf\xe9\0", r"caf\xe9\x00"), ("x" * 9000, "x" * 1024), ("", "LRN")])
def test_names_are_made_fit_for_the_format(name, stored):
    timeline = read_armnn(encode(normalization_timeline(name=name), "armnn"))
    assert timeline.networks[0].layers[1].name == stored


def test_a_large_network_with_fused_groups_spans_packets():
    network = Network("chain", tuple(Layer(i, f"layer {i}", "ADD", (i - 1,) if i else ()) for i in range(200)))
    spans = [LayerSpan((i, i + 1), 10 * i, 10 * i + 20) for i in range(0, 200, 2)]
    steps = [StepRun(0, "cpu", 1, 1, 0, 0, 1000, spans[:50]), StepRun(1, "npu", 2, 2, 0, 1000, 2000, spans[50:])]
    stream = encode(Timeline((Inference(network, 0, 2000, steps),)), "armnn")
    assert 4000 < max(message_sizes(stream)) <= 4096
    (inference,) = read_armnn(stream).inferences
    assert [(step.device, step.spans) for step in inference.steps] == [("cpu", spans[:50]), ("npu", spans[50:])]


def test_thread_ids_of_eight_bytes():
    head = bytearray(packets.preamble(1))
    head[-443 + 2] = 8
    stream = bytes(head) + struct.pack("<IIIQQQ", packets.MESSAGES, 28, 4, 99, 2**40, 7)
    assert list(read_records(stream)) == [Event(99, 2**40, 7)]


@pytest.mark.parametrize(("cut", "message"), [(0, "not an Arm NN timeline"), (-3, "cut short in the packet at byte")])
def test_what_is_not_a_whole_stream_is_refused(cut, message):
    with pytest.raises(NNLoopError, match=message):
        read_armnn(encode(normalization_timeline(), "armnn")[:cut])


def test_a_damaged_stream_is_read_or_refused():
    stream, generator, outcomes = encode(normalization_timeline(), "armnn"), random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(stream)
        damaged[generator.randrange(len(stream))] = generator.randrange(256)
        try:
            json.loads(encode(read_armnn(bytes(damaged))))
            outcomes.add("read")
        except NNLoopError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
