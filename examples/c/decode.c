/* Continues a prompt of token ids with the likeliest tokens, and prints their ids.
 *
 *     vyrec compile HuggingFaceTB/SmolLM2-135M-Instruct --library --pack-weights -o smol
 *     cc -pthread -I smol examples/c/decode.c smol/model.o -o decode
 *     ./decode -t 2 -n 8 smol/model.weights 504 3575 282 4649 314
 */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

static const char usage[] = "usage: decode [-t THREADS] [-n NEW_TOKENS] [-l LOGITS_FILE] WEIGHTS TOKEN...";

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void fail_on(const char *path) {
    perror(path);
    exit(1);
}

static void check(model_status status) {
    if (status != MODEL_OK) fail(model_describe(status));
}

static int32_t number(const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > INT32_MAX) fail(usage);
    return (int32_t)value;
}

static void *allocate(size_t bytes) {
    void *memory = NULL;
    if (posix_memalign(&memory, MODEL_ALIGNMENT, bytes)) fail("out of memory");
    return memory;
}

static void *help(void *engine) {
    const struct timespec a_millisecond = {0, 1000000};
    while (model_help(engine)) nanosleep(&a_millisecond, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    int32_t threads = 1, new_tokens = 16;
    FILE *dump = NULL;
    for (int option; (option = getopt(argc, argv, "t:n:l:")) != -1;) {
        if (option == 't') threads = number(optarg);
        else if (option == 'n') new_tokens = number(optarg);
        else if (option != 'l') fail(usage);
        else if (!(dump = fopen(optarg, "wb"))) fail_on(optarg);
    }
    int count = argc - optind - 1;
    if (count < 1) fail(usage);
    int32_t *tokens = allocate(count * sizeof *tokens);
    for (int i = 0; i < count; i++) tokens[i] = number(argv[optind + 1 + i]);

    struct stat file;
    int descriptor = open(argv[optind], O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &file)) fail_on(argv[optind]);
    const void *weights = mmap(NULL, file.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (weights == MAP_FAILED) fail_on(argv[optind]);

    size_t longest = (size_t)count + new_tokens;
    size_t sequence_bytes = MODEL_SEQUENCE_BYTES(longest < MODEL_CONTEXT ? longest : MODEL_CONTEXT);
    model_engine *engine = allocate(MODEL_ENGINE_BYTES);
    model_sequence *sequence = allocate(sequence_bytes);
    float *logits = allocate(MODEL_VOCAB_SIZE * sizeof *logits);
    check(model_init(engine, MODEL_ENGINE_BYTES, weights, file.st_size, threads));
    check(model_start(sequence, sequence_bytes));
    pthread_t helpers[MODEL_MAX_THREADS];
    for (int i = 1; i < threads; i++)
        if (pthread_create(&helpers[i], NULL, help, engine)) fail("cannot start a thread");

    for (int made = 0; made < new_tokens; made++) {
        check(model_feed(engine, sequence, tokens, count, logits, 1));
        if (dump && fwrite(logits, sizeof *logits, MODEL_VOCAB_SIZE, dump) != MODEL_VOCAB_SIZE) fail_on("logits");
        int32_t best = 0;
        for (int32_t token = 1; token < MODEL_VOCAB_SIZE; token++)
            if (logits[token] > logits[best]) best = token;
        printf("%d\n", (int)best);
        tokens[0] = best;
        count = 1;
    }

    check(model_stop(engine));
    for (int i = 1; i < threads; i++) pthread_join(helpers[i], NULL);
    if (dump && fclose(dump)) fail_on("logits");
    free(logits), free(sequence), free(engine), free(tokens);
    return 0;
}
