"""One program for each kind of layer. Their matrices are float32 inputs, laid out as `[inputs, outputs]`."""

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.dialects.graph import Graph
from vyrec.formats.catalogue import F32, U32
from vyrec.formats.encoding import Format
from vyrec.models.ds4_flash import Ds4FlashConfig


def per_layer_programs(config: Ds4FlashConfig) -> list[nn.ProgramOp]:
    return [
        embed(config),
        mla(config, "mla_prefill", queries="tokens"),
        mla(config, "mla_decode", queries=1),
        moe_layer(config),
        shared_expert(config),
        rms_norm(config),
        lm_head(config),
    ]


def tensor(*shape: int | str, format: Format = F32) -> nn.Tensor:
    return nn.Tensor.of(shape, format)


def transpose(graph: Graph, x: SSAValue, axes: tuple[int, ...] = (1, 0)) -> SSAValue:
    return graph.add(nn.TransposeOp, tensor(*(nn.shape_of(x)[axis] for axis in axes)), x=x, axes=axes)


def embed(config: Ds4FlashConfig) -> nn.ProgramOp:
    graph = Graph("embed", {"tokens": config.max_seq_len})
    table = graph.input("embed_table", tensor(config.vocab_size, config.hidden_dim))
    tokens = graph.input("tokens", tensor("tokens", format=U32))
    rows = graph.add(nn.EmbedOp, tensor("tokens", config.hidden_dim), table=table, tokens=tokens)
    return graph.finish(embed_out=rows)


def mla(config: Ds4FlashConfig, name: str, queries: int | str) -> nn.ProgramOp:
    """The first values of a query, which the caller has rotated, meet both the latent key and the RoPE key."""
    heads, head, latent, rotated = config.num_heads, config.head_dim, config.kv_lora_rank, config.qk_rope_head_dim
    graph = Graph(name, {size: config.max_seq_len for size in (queries, "cache_rows") if isinstance(size, str)})
    q = graph.input("q", tensor(queries, heads, head))
    kv_cache = graph.input("kv_cache", tensor("cache_rows", latent))
    kr_cache = graph.input("kr_cache", tensor("cache_rows", rotated))
    w_uk = graph.input("w_uk", tensor(latent, heads * head))
    w_uv = graph.input("w_uv", tensor(latent, heads * head))
    attended = graph.add(
        nn.LatentAttentionOp,
        tensor(queries, heads, head),
        query=q,
        rope_query=graph.add(nn.SliceOp, tensor(queries, heads, rotated), x=q),
        latents=graph.add(nn.ReshapeOp, tensor("cache_rows", 1, latent), x=kv_cache),
        rope_keys=graph.add(nn.ReshapeOp, tensor("cache_rows", 1, rotated), x=kr_cache),
        key_up=transpose(graph, graph.add(nn.ReshapeOp, tensor(latent, heads, head), x=w_uk), (1, 0, 2)),
        value_up=transpose(graph, graph.add(nn.ReshapeOp, tensor(latent, heads, head), x=w_uv), (1, 2, 0)),
        scale=head**-0.5,
    )
    return graph.finish(**{f"{name}_out": attended})


def moe_layer(config: Ds4FlashConfig) -> nn.ProgramOp:
    """Mixes the outputs of experts that the caller has run. The first four buffers are checked but never read."""
    hidden, experts, chosen = config.hidden_dim, config.num_experts, config.moe_top_k
    graph = Graph("moe_layer", {"tokens": config.max_seq_len})
    graph.input("moe_x", tensor("tokens", hidden))
    graph.input("w_router", tensor(hidden, experts))
    graph.input("b_router", tensor(experts))
    graph.input("expert_indices", tensor("tokens", chosen, format=U32))
    weights = graph.input("expert_weights", tensor("tokens", chosen))
    outputs = graph.input("expert_outputs", tensor("tokens", chosen, hidden))
    return graph.finish(moe_out=graph.add(nn.CombineOp, tensor("tokens", hidden), outputs=outputs, weights=weights))


def shared_expert(config: Ds4FlashConfig) -> nn.ProgramOp:
    hidden, width = config.hidden_dim, config.shared_expert_hidden_dim
    graph = Graph("shared_expert", {"tokens": config.max_seq_len})
    operands = {"x": graph.input("shared_x", tensor("tokens", hidden))}
    for name, inputs, outputs in (("gate", hidden, width), ("up", hidden, width), ("down", width, hidden)):
        operands[name] = transpose(graph, graph.input(f"shared_w_{name}", tensor(inputs, outputs)))
        operands[f"{name}_bias"] = graph.input(f"shared_b_{name}", tensor(outputs))
    return graph.finish(shared_out=graph.add(nn.MlpOp, tensor("tokens", hidden), **operands))


def rms_norm(config: Ds4FlashConfig) -> nn.ProgramOp:
    graph, rows = Graph("rms_norm", {"tokens": config.max_seq_len}), tensor("tokens", config.hidden_dim)
    return graph.finish(rms_out=graph.add(nn.RmsNormOp, rows, x=graph.input("rms_in", rows), eps=config.rms_norm_eps))


def lm_head(config: Ds4FlashConfig) -> nn.ProgramOp:
    hidden, vocabulary = config.hidden_dim, config.vocab_size
    graph = Graph("lm_head", {"tokens": config.max_seq_len})
    x = graph.input("lm_head_x", tensor("tokens", hidden))
    weight = transpose(graph, graph.input("lm_head_w", tensor(hidden, vocabulary)))
    bias = graph.input("lm_head_b", tensor(vocabulary))
    return graph.finish(lm_head_out=graph.add(nn.LmHeadOp, tensor("tokens", vocabulary), x=x, weight=weight, bias=bias))


def router_program(config: Ds4FlashConfig) -> nn.ProgramOp:
    """Each token's best experts and their routing weights, from a softmax over all experts."""
    graph, chosen = Graph("softmax_top_k", {"tokens": config.max_seq_len}), tensor("tokens", config.moe_top_k)
    scores = graph.input("scores", tensor("tokens", config.num_experts))
    graph.block.add_op(route := nn.RouteOp.of([chosen, chosen.stored_as(U32)], logits=scores, top_k=config.moe_top_k))
    return graph.finish(expert_indices=route.experts, expert_weights=route.result)
