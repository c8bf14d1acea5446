"""Where layers are split, and into which pieces a prompt is cut."""

import json

from support import write_hub

from vyrec.runtime.ranks.chunks import chunk_size


def test_a_tied_head_counts_for_the_last_rank(tmp_path, cli):
    source = write_hub(tmp_path / "tied", "llama-tied", num_hidden_layers=4, vocab_size=4000)
    shares = json.loads(cli("plan", source, "--ranks", 2, "--json").stdout)["placement"]["shares"]
    assert [share["layers"] for share in shares] == [[0, 1], [2, 3]]


def test_pieces_shrink_and_leave_no_crumb():
    chunks = []
    while left := 2048 - sum(chunks):
        chunks.append(chunk_size(left, read_cost=36, ranks=2))
    assert chunks == [384, 352, 320, 256, 224, 192, 160, 96, 64]
