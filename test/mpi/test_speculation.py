"""With feeds at work on several ranks, drafts change no answer."""

from pathlib import Path

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[2])
import vyrec
from support.speculation import Rigged, check_same, drawn_batch, every_round, totals

if model := vyrec.load_on_ranks(sys.argv[1], draft=sys.argv[1], threads=1):
    with model:
        def new_requests():
            return drawn_batch(model, 0, [60, 5, 120, 62, 300], 40)

        options = {"arrivals": [2, 5], "prefill_chunk": 48}
        own = model.speculator.drafters
        for new_drafters in (lambda texts: [Rigged(texts, every_round(6))], lambda _: own):
            print(model.depth, totals(check_same(model, new_requests, new_drafters, **options))[1] > 0)
"""


def test_batches_on_two_ranks_get_the_answers_of_plain_decoding(mpirun, layered):
    output, errors = mpirun(*[("-c", SCRIPT, layered, Path(__file__).parents[1])] * 2).end()
    assert output == "2 True\n" * 2 and "failed" not in errors
