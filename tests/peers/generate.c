// Has llama.cpp continue a few tokens on the backend, always with the likeliest one, and prints their numbers.
// `.ci/llama-cpp-releases` builds it against each release.
//
//   generate MODEL.gguf

#include <stdio.h>
#include <string.h>

#include "llama.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { PROMPT = 9, GENERATED = 24 };

// A graph that has more splits than the embedding's and the backend's own has left an op to the CPU.
static int splits;

static void count_splits(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
    const char *count = strstr(text, "splits = ");
    if (count) sscanf(count, "splits = %d", &splits);
}

int main(int argc, char **argv) {
    GGML_ASSERT(argc == 2);
    llama_log_set(count_splits, NULL);
    ggml_backend_load_all();
    ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name("QGEMM0"), NULL};
    GGML_ASSERT(devices[0]);

    struct llama_model_params model_parameters = llama_model_default_params();
    model_parameters.devices = devices;
    struct llama_model *model = llama_model_load_from_file(argv[1], model_parameters);
    GGML_ASSERT(model);
    struct llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = 256;
    struct llama_context *context = llama_init_from_model(model, parameters);
    GGML_ASSERT(context && splits == 2);

    struct llama_sampler *likeliest = llama_sampler_init_greedy();
    llama_token tokens[PROMPT + GENERATED];
    for (int i = 0; i < PROMPT; i++) tokens[i] = 100 + 7 * i;
    for (int fed = 0, known = PROMPT; known < PROMPT + GENERATED; fed = known++) {
        GGML_ASSERT(llama_decode(context, llama_batch_get_one(tokens + fed, known - fed)) == 0);
        tokens[known] = llama_sampler_sample(likeliest, context, -1);
        printf("%d ", tokens[known]);
    }
    puts("");
    llama_sampler_free(likeliest);
    llama_free(context);
    llama_model_free(model);
}
