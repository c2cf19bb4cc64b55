"""Copy the shipped configs and recipes into a folder, for editing."""

import argparse
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sos_lightning.cli.parsing import Parser
from sos_lightning.errors import require
from sos_lightning.files.atomic import atomic_folder
from sos_lightning.files.shipped import CONFIGS


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser("configs", __doc__)
    parser.add_argument("--out", type=Path, default=Path("configs"), help="(default: %(default)s)")
    return parser.parse_args(arguments)


def execute(parsed: argparse.Namespace) -> dict[str, Any]:
    out = parsed.out
    require(not out.exists() or not any(out.iterdir()), f"{out} is not empty: choose another --out")
    with atomic_folder(out) as folder:
        shutil.copytree(CONFIGS, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for path in folder.glob("*/*.yaml"):  # the copies read the copied prompts
            text = re.sub(
                r"shipped:(\S+)",
                lambda found: json.dumps(str(out.resolve() / found[1])),
                path.read_text(encoding="utf-8"),
            )
            path.write_text(text, encoding="utf-8")
    print(f"Edit the files in {out}, then: sos-lightning run {out / 'recipes' / 'demo.yaml'}")
    return {}
