"""Where the time of a matched PPO round goes, by torch operation."""

import tempfile
from pathlib import Path

import ours
from inputs import parser_for, write_inputs
from torch.profiler import profile

from sos_lightning.cli.process import prepare_process
from sos_lightning.files.atomic import read_json

if __name__ == "__main__":
    options = parser_for(__doc__).parse_args()
    prepare_process()
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(options, Path(folder, "inputs.json"))
        given = read_json(Path(folder, "inputs.json"))
    with profile() as recorded:
        ours.ppo(given, "countdown", "network", rounds=1, timed=1)
    print(recorded.key_averages().table(sort_by="self_cpu_time_total", row_limit=16))
