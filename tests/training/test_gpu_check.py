import re

from benchmarks.gpu_check import check


def test_the_gpu_check_runs_on_a_cpu_at_a_tiny_size(tmp_path, capsys):
    check("tiny", tmp_path)
    trained = re.findall(r"^(.+): steps=", capsys.readouterr().out, re.MULTILINE)
    assert trained == ["sft on transcripts", "sft", "srl", "sdpo", "ttrl", "flow-grpo"]
