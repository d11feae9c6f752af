import math

import tensor_workbench as wb
from tensor_workbench._notebook import card
from tensor_workbench._notebook.card import elements, live


def test_the_card_of_a_cuda_tensor_is_that_of_its_copy_and_is_read_in_pieces(monkeypatch, actions):
    monkeypatch.setattr(elements, "_PIECE", 500)
    host = wb.randn(40, 3, 17).half()
    host[33, 1, 4], host[2, 2, 2] = math.nan, -math.inf
    x = host.cuda().transpose(0, 2)
    actions.clear()
    shown, expected = (card.bundle(each)[card.MIME_TYPE] for each in (x, host.transpose(0, 2)))
    assert shown["facts"] == ["float16", "cuda:0"] and shown["at"]["NaN"] == [4, 1, 33]
    assert all(shown[part] == expected[part] for part in ("figures", "counts", "at", "histogram", "blocks"))
    assert max(data["bytes"] for action, data in actions if action == "transfer") <= 1000
    assert "block" in live.answer({"key": shown["key"], "ranges": [[4, 5], [1, 2], [30, 40]], "most": [1, 1, 9]})
