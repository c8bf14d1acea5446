"""Cases for the seven programs and the router: examples worked by hand, and their formulas on random data."""

import numpy as np

# fmt: off
CACHES = {"kv_cache": [[1, 0], [0, 1]], "kr_cache": [[0], [1]], "w_uk": [[1, 2], [0, 1]], "w_uv": [[1, 2], [3, 4]]}
ONE_HEAD = {"num_heads": 1, "head_dim": 2, "kv_lora_rank": 2, "qk_rope_head_dim": 1}
EXAMPLES = {
    "embed": (
        {"vocab_size": 3, "hidden_dim": 2},
        {"embed_table": [[1, 2], [3, 4], [5, 6]], "tokens": [2, 0]},
        {"embed_out": [[5, 6], [1, 2]]},
    ),
    "mla_prefill": (
        ONE_HEAD, {"q": [[[1, 0]], [[1, 1]]], **CACHES}, {"mla_prefill_out": [[[1, 2]], [[1.6605, 2.6605]]]},
    ),
    "mla_decode": (ONE_HEAD, {"q": [[[1, 1]]], **CACHES}, {"mla_decode_out": [[[1.6605, 2.6605]]]}),
    "moe_layer": (
        {"hidden_dim": 2, "num_experts": 2, "moe_top_k": 2},
        {
            "moe_x": [[9, 9]], "w_router": [[9, 9], [9, 9]], "b_router": [9, 9], "expert_indices": [[7, 7]],
            "expert_weights": [[0.5, 0.25]], "expert_outputs": [[[2, 4], [8, -4]]],
        },
        {"moe_out": [[3, 1]]},
    ),
    "shared_expert": (
        {"hidden_dim": 2, "shared_expert_hidden_dim": 1},
        {
            "shared_x": [[1, 2]], "shared_w_gate": [[1], [0]], "shared_b_gate": [1], "shared_w_up": [[1], [1]],
            "shared_b_up": [0], "shared_w_down": [[1, -1]], "shared_b_down": [0, 1],
        },
        {"shared_out": [[5.2848, -4.2848]]},
    ),
    "rms_norm": ({"hidden_dim": 2}, {"rms_in": [[3, 4]]}, {"rms_out": [[0.8485, 1.1314]]}),
    "lm_head": (
        {"hidden_dim": 2, "vocab_size": 3},
        {"lm_head_x": [[1, 2]], "lm_head_w": [[1, 2, 3], [4, 5, 6]], "lm_head_b": [0.5, 0, -1]},
        {"lm_head_out": [[9.5, 12, 14]]},
    ),
    "softmax_top_k": (
        {"num_experts": 4, "moe_top_k": 3},
        {"scores": [[1, 3, 0, 3]]},
        {"expert_indices": [[1, 3, 0]], "expert_weights": [[0.4576, 0.4576, 0.0619]]},
    ),
}
"""For each program: a config, inputs and outputs."""

V, H, N, D, R, P, E, K, F, M = 101, 37, 3, 11, 19, 5, 7, 3, 53, 150
ODD = {
    "vocab_size": V, "hidden_dim": H, "num_layers": 2, "num_heads": N, "head_dim": D, "kv_lora_rank": R,
    "qk_rope_head_dim": P, "num_experts": E, "moe_top_k": K, "shared_expert_hidden_dim": F, "rms_norm_eps": 0.01,
    "max_seq_len": M,
}
# fmt: on


def as_buffers(values):
    indices = ("tokens", "expert_indices")
    return {name: np.array(value, np.uint32 if name in indices else np.float32) for name, value in values.items()}


def softmax(z):
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def random_case(program, tokens, cache_rows):
    """Inputs for `program` at the sizes of `ODD`, and its outputs by a float64 evaluation."""
    rng = np.random.default_rng([tokens, cache_rows])

    def normal(*shape, scale=1.0):
        return (scale * rng.standard_normal(shape)).astype(np.float32).astype(np.float64)

    def matrix(inputs, outputs):
        return normal(inputs, outputs, scale=inputs**-0.5)

    x = normal(tokens, H)
    match program:
        case "embed":
            table, ids = normal(V, H), rng.integers(0, V, tokens)
            return {"embed_table": table, "tokens": ids}, {"embed_out": table[ids]}
        case "mla_prefill" | "mla_decode":
            q = normal(tokens if program == "mla_prefill" else 1, N, D)
            kv, kr, w_uk, w_uv = normal(cache_rows, R), normal(cache_rows, P), matrix(R, N * D), matrix(R, N * D)
            keys, values = (kv @ w_uk).reshape(-1, N, D), (kv @ w_uv).reshape(-1, N, D)
            keys[..., :P] += kr[:, None]
            visible = np.tri(len(q), cache_rows, cache_rows - len(q), dtype=bool)
            shares = softmax(np.where(visible, np.einsum("tnd,snd->nts", q, keys) / np.sqrt(D), -np.inf))
            inputs = {"q": q, "kv_cache": kv, "kr_cache": kr, "w_uk": w_uk, "w_uv": w_uv}
            return inputs, {f"{program}_out": np.einsum("nts,snd->tnd", shares, values)}
        case "moe_layer":
            weights, outputs = normal(tokens, K), normal(tokens, K, H)
            inputs = {"moe_x": x, "w_router": matrix(H, E), "b_router": normal(E)}
            inputs |= {"expert_indices": rng.integers(0, E, (tokens, K)), "expert_weights": weights}
            return inputs | {"expert_outputs": outputs}, {"moe_out": (weights[..., None] * outputs).sum(1)}
        case "shared_expert":
            w = {"w_gate": matrix(H, F), "b_gate": normal(F), "w_up": matrix(H, F), "b_up": normal(F)}
            w |= {"w_down": matrix(F, H), "b_down": normal(H)}
            g, u = x @ w["w_gate"] + w["b_gate"], x @ w["w_up"] + w["b_up"]
            inputs = {f"shared_{name}": value for name, value in ({"x": x} | w).items()}
            return inputs, {"shared_out": (g / (1 + np.exp(-g)) * u) @ w["w_down"] + w["b_down"]}
        case "rms_norm":
            return {"rms_in": x}, {"rms_out": x / np.sqrt((x**2).mean(1, keepdims=True) + ODD["rms_norm_eps"])}
        case "lm_head":
            w, b = matrix(H, V), normal(V)
            return {"lm_head_x": x, "lm_head_w": w, "lm_head_b": b}, {"lm_head_out": x @ w + b}
        case "softmax_top_k":
            scores = normal(tokens, E)
            best = np.argsort(-scores)[:, :K]
            shares = np.take_along_axis(softmax(scores), best, 1)
            return {"scores": scores}, {"expert_indices": best, "expert_weights": shares}
