"""Is a short check before the score worth its tokens? Prompt version 2 has one, and version 1 has none.

python -m runs.benchmarks.check_first FOLDER roscoe_gsm8k tau_airline_gpt4o --lm MODEL [--versions 1 2]
"""

from pathlib import Path

from scipy.stats import somersd

from steelyard import Judge

from runs.benchmarks import taught_judge
from runs.harness import command_line

parser = command_line(__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("sets", nargs="+")
parser.add_argument("--versions", type=int, nargs="+", default=[1, 2])
taught_judge.add_model_arguments(parser)
args = parser.parse_args()

for name in args.sets:
    task, _, unseen = taught_judge.load(args.folder, name, 0)
    for version in args.versions:
        scores = taught_judge.asked(Judge(task, prompt_version=version), unseen, args)
        print(
            f"{name}, version {version}: Somers' D {somersd([r['label'] for r in unseen], scores).statistic:.3f}",
            flush=True,
        )
