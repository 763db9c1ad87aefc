import io

import pytest
from helpers import DATA, rows

import leakkit

PLAIN = "iteration,used_bytes\n1,1048576\n2,2097152\n3,3145728\n"
SMI = "timestamp, index, memory.used [MiB], memory.total [MiB]\n" + "".join(
    f"2026/03/04 23:59:5{second}.500, 0, {1000 * second} MiB, 81559 MiB\n" for second in (1, 2, 3)
)


def read(text):
    return leakkit.load_trace(io.BytesIO(text if isinstance(text, bytes) else text.encode()))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.encode("utf-16"),
        PLAIN.rstrip(),
        "My run\n\n" + PLAIN.upper().replace(",", ";").replace("\n", ";;\r\n") + ";;\r\n",
        "sep=;\nIteration;Used Bytes\n1;1.048.576\n2;2.097.152\n3;3.145.728\n",
        'used_bytes,iteration\n"3,145,728",3\n"2,097,152",2\n"1,048,576",1\n',
        "iteration\tused (MiB)\n1\t1,0\n2\t2,0\n3\t3,0\n",
        "iteration;used_bytes\n1;1,048576E+06\n2;2 097 152\n3;3145728\n4;\n5;n/a\n",
        PLAIN + "4,41",
    ],
)
def test_forms_of_a_plain_trace(text):
    assert rows(read(text).dropna(subset="bytes"), "iteration", "bytes") == [(1, 2**20), (2, 2**21), (3, 3 * 2**20)]


@pytest.mark.parametrize(
    "text",
    [
        SMI,
        SMI.replace(" MiB", ""),
        SMI.replace(", ", ";").replace("2026/03/04", "04.03.2026").replace(".500", ",500"),
        SMI.replace("2026/03/04 23", "3/4/2026 11").replace(".500", " PM"),
        SMI.replace("2026/03/04", "4 Mar 2026").title(),
        SMI.replace("2026/03/04 23:", "").replace(".500", ".5"),
    ],
)
def test_forms_of_an_nvidia_smi_trace(text):
    assert rows(read(text), "series", "seconds", "bytes") == [("GPU 0", n - 1, n * 1000 * 2**20) for n in (1, 2, 3)]


def test_day_and_month_are_told_apart_by_the_samples_being_close():
    text = "timestamp;memory.used [MiB]\n04/03/2026 23:59:59;1\n05/03/2026 00:00:01;2\n"
    assert read(text)["seconds"].tolist() == [0, 2]


def test_gpus_processes_and_byte_columns_are_series():
    assert read(SMI + SMI.replace(", 0, ", ", 1, "))["series"].unique().tolist() == ["GPU 0", "GPU 1"]
    assert read("iteration,reserved_bytes,used_bytes,ms\n1,2,1,9\n")["series"].tolist() == [
        "reserved_bytes",
        "used_bytes",
    ]
    assert set(leakkit.load_trace(DATA / "traces/torch_leak.compute-apps.csv")["series"].str[:4]) == {"pid "}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("1,2\n3,4\n", "noheader"),
        ("iteration,used_bytes\n", "no samples"),
        ("iteration;used_mib\n1;1.024\n2;2.048\n", "line 2: '1.024'.*ambiguous"),
        ("iteration,used_bytes\n1,1,048,576\n", "line 2 has 4 cells"),
        ("iteration,used_bytes\n1,lots\n", "line 2: 'lots'"),
        ("timestamp,memory.used\nnoon?,1\n", "line 2: 'noon.'"),
        (PLAIN + PLAIN, "several runs"),
        ("pid, used_gpu_memory [MiB]\n7, [N/A]\n", "N/A"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_with_its_cause(text, cause):
    with pytest.raises(leakkit.LeakkitError, match=cause):
        read(text)
