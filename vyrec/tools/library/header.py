"""The C header of a library. It only declares; generate-interface makes what it names."""

from string import Template

from vyrec.backends.cpu.generate_interface.interface import MESSAGES, MOST_THREADS, Interface
from vyrec.dialects.buffer import ALIGNMENT

BANNER = "/* A model compiled by vyrec."
RECOMPUTING = " The next feed may first run up to {} of them again."
HEADER = Template("""\
$banner Do not edit: link ${p}.o, which was made with this header.
 *
 * Target: Linux, $target.
 *
 * The library allocates nothing, starts no thread and has no global state. You give it three kinds of memory, each
 * aligned to ${P}_ALIGNMENT. None needs to be cleared, and to free it is all the cleanup there is.
 *
 *   weights     the bytes of ${p}.weights, from --pack-weights. They are only read, so map the file.
 *   an engine   scratch memory for one feed at a time. Several engines may share the weights.
 *   a sequence  the KV cache of one text. Any engine with the same weights may feed it, and memcpy to memory of its
 *               size forks it.
 */
#ifndef ${P}_VYREC_H
#define ${P}_VYREC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ${P}_VOCAB_SIZE $vocabulary /* Floats in a row of logits. */
#define ${P}_CONTEXT $context /* The most tokens in a sequence. */
#define ${P}_STEP_TOKENS $step_tokens /* A longer feed runs as several steps. */
#define ${P}_MAX_THREADS $threads
#define ${P}_ALIGNMENT $alignment
#define ${P}_WEIGHTS_BYTES ((size_t)$file_bytes)
#define ${P}_ENGINE_BYTES ((size_t)$engine_bytes)
/* For a sequence with room for at least that many tokens, up to ${P}_CONTEXT. */
#define ${P}_SEQUENCE_BYTES(tokens) ($cache + ((size_t)(tokens) + $page - 1) / $page * $page_bytes)

#define ${P}_OUTPUTS $output_count /* How many the model has besides the logits. */
$outputs
typedef struct ${p}_engine ${p}_engine;
typedef struct ${p}_sequence ${p}_sequence;
typedef int64_t ${p}_status;
enum {
$statuses
};

/* A status in words. The text is static. */
const char *${p}_describe(${p}_status status);

/* Whether this CPU can run the model. It is safe on any CPU of the architecture, and ${p}_init calls it. */
${p}_status ${p}_check_cpu(void);

/* Sets up an engine. Neither it nor the weights may move afterwards.
 * `threads` is how many will share each feed: its caller, and those in ${p}_help. It changes no logit. */
${p}_status ${p}_init(
    ${p}_engine *engine, size_t engine_bytes, const void *weights, size_t weights_bytes, int64_t threads);

/* Sets up an empty sequence, with room for as many tokens as its bytes allow. */
${p}_status ${p}_start(${p}_sequence *sequence, size_t sequence_bytes);

/* Appends `count` tokens, and writes the logits after each of the last `rows`: rows * ${P}_VOCAB_SIZE floats.
 * `rows` is 1 to choose the next token, `count` to score a text, or 0, and then `logits` may be null.
 * After an error, the sequence holds what it held before. One thread at a time may use a sequence. */
${p}_status ${p}_feed(
    ${p}_engine *engine, ${p}_sequence *sequence, const int32_t *tokens, int64_t count, float *logits, int64_t rows);

/* As ${p}_feed, and also writes output n to outputs[n], unless that or `outputs` is null. An output has a row for each
 * of the `count` tokens, or for each of the `rows`: ${p}_output_bytes in all. */
${p}_status ${p}_feed_outputs(
    ${p}_engine *engine, ${p}_sequence *sequence, const int32_t *tokens, int64_t count, float *logits, int64_t rows,
    void *const outputs[]);

/* The name of an output, and the format of its values: "f32", "f16", "bf16" or "u32". Null from ${P}_OUTPUTS on. */
const char *${p}_output_name(int64_t output);
const char *${p}_output_format(int64_t output);

/* The bytes of that output which a feed with this `count` and these `rows` writes, or ${P}_BAD_ARGUMENT. */
int64_t ${p}_output_bytes(int64_t output, int64_t count, int64_t rows);

/* How many tokens the sequence holds, or ${P}_BAD_ARGUMENT. */
int64_t ${p}_length(const ${p}_sequence *sequence);

/* Keeps only the first `length` tokens.$recomputing */
${p}_status ${p}_truncate(${p}_sequence *sequence, int64_t length);

/* Lends this thread to the feeds of an engine that ${p}_init has set up. It spins between them, and returns 1 after
 * some milliseconds without one, so that you can sleep as you like, or 0 after ${p}_stop:
 *
 *     while (${p}_help(engine)) nanosleep(&a_millisecond, NULL);
 *
 * A feed never waits for a worker that is away. */
int64_t ${p}_help(${p}_engine *engine);

/* Makes ${p}_help return 0 from now on. Join the workers before you free the engine or set it up again. */
${p}_status ${p}_stop(${p}_engine *engine);

#ifdef __cplusplus
}
#endif

#endif
""")


def header_of(interface: Interface) -> str:
    capitals, last = interface.prefix.upper(), list(MESSAGES)[-1]
    return HEADER.substitute(
        banner=BANNER,
        p=interface.prefix,
        P=capitals,
        target=interface.cpu,
        vocabulary=interface.vocabulary,
        context=interface.context,
        step_tokens=interface.step_tokens,
        threads=MOST_THREADS,
        alignment=ALIGNMENT,
        file_bytes=interface.file_bytes,
        engine_bytes=interface.offsets["end"],
        cache=interface.fixed_bytes,
        page=interface.paging.period,
        page_bytes=interface.period_bytes,
        output_count=len(interface.outputs),
        outputs="".join(
            f"#define {capitals}_OUTPUT_{output.name.upper()} {number} /* {output.width} values of {output.format} "
            f"for each {'token' if output.per_token else 'row of logits'}. */\n"
            for number, output in enumerate(interface.outputs)
        ),
        recomputing=RECOMPUTING.format(interface.paging.interval - 1) if interface.paging.is_hybrid else "",
        statuses="\n".join(
            f"    {capitals}_{status.name} = {status.value}{',' * (status != last)} /* {message} */"
            for status, message in MESSAGES.items()
        ),
    )
