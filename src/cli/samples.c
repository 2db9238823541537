/* ptrain samples: prints what an update trains on, and where it comes from. */
#include <inttypes.h>
#include <jansson.h>

#include "base/text.h"
#include "cli/commands.h"
#include "config/updates.h"
#include "data/dataset.h"
#include "train/batches.h"

typedef struct {
    int64_t update, number;
    pt_sample_place place;
    const int32_t *tokens;
    int64_t n_tokens;
} sample;

/* A sample's bytes as text. Tabs and line ends stay, and other control codes become \xNN. */
static char *text_of(pt_arena *arena, const sample *s)
{
    char *text = PT_NEW(arena, char, 4 * s->n_tokens + 1), *end = text;
    char *bytes = PT_NEW(arena, char, s->n_tokens + 1);
    for (int64_t i = 0, start = 0; i <= s->n_tokens; i++) {
        int32_t byte = i < s->n_tokens ? s->tokens[i] : 0;
        if (byte && byte != '\n' && byte != '\t') {
            bytes[i] = (char)byte;
            continue;
        }
        end = stpcpy(end, pt_text_visible(arena, bytes + start));
        if (i < s->n_tokens)
            end = stpcpy(end, byte == '\n' ? "\n" : byte == '\t' ? "\t" : "\\x00");
        start = i + 1;
    }
    return text;
}

static void print_line(json_t *line)
{
    json_dumpf(line, stdout, 0);
    putchar('\n');
    json_decref(line);
}

static void print_json(pt_arena *arena, const sample *s)
{
    const pt_sample_place *p = &s->place;
    json_t *tokens = json_array();
    for (int64_t i = 0; i < s->n_tokens; i++)
        json_array_append_new(tokens, json_integer(s->tokens[i]));
    json_t *line = json_pack(
        "{sI sI ss? sI ss? sI so? so? so ss*}", "update", (json_int_t)s->update, "sample",
        (json_int_t)s->number, "source", p->source ? pt_text_visible(arena, p->source) : NULL,
        "epoch", (json_int_t)p->epoch, "file", p->file ? pt_text_visible(arena, p->file) : NULL,
        "token_offset", (json_int_t)p->token, "byte_offset", p->file ? json_integer(p->byte) : NULL,
        "document", p->document >= 0 ? json_integer(p->document) : NULL, "tokens", tokens, "text",
        p->is_text ? text_of(arena, s) : NULL);
    print_line(line);
}

static void print_text(pt_arena *arena, const sample *s)
{
    const pt_sample_place *p = &s->place;
    printf("\nsample %" PRId64 ": ", s->number);
    printf(p->file ? "\"%s\"" : "%s", pt_text_visible(arena, p->file ? p->file : "mock data"));
    printf(", token %" PRId64, p->token);
    if (p->document >= 0)
        printf(", document %" PRId64, p->document);
    printf(", epoch %" PRId64 "\ntokens:", p->epoch);
    for (int64_t i = 0; i < s->n_tokens; i++)
        printf(" %" PRId32, s->tokens[i]);
    putchar('\n');
    for (char *rest = p->is_text ? text_of(arena, s) : NULL; rest;)
        printf("| %s\n", strsep(&rest, "\n"));
}

static pt_status print_sample(pt_arena *arena, const pt_args *args, const pt_dataset *dataset,
                              int64_t number, pt_error *err)
{
    sample s = {.update = args->update, .number = number};
    PT_TRY(pt_dataset_locate(dataset, PT_TRAIN, number, &s.place, err));
    int32_t *tokens = PT_NEW(arena, int32_t, s.place.n_tokens);
    PT_TRY(pt_dataset_read(dataset, PT_TRAIN, number, tokens, err));
    s.tokens = tokens;
    s.n_tokens = s.place.n_tokens;
    (args->form == PT_AS_JSON ? print_json : print_text)(arena, &s);
    return PT_OK;
}

static void print_sequence_json(int64_t update, int64_t number, const pt_example *example,
                                pt_sequence sequence, const char *side)
{
    json_t *tokens = json_array(), *mask = json_array();
    for (int64_t i = 0; i < sequence.length; i++) {
        json_array_append_new(tokens, json_integer(sequence.tokens[i]));
        json_array_append_new(mask, json_integer(sequence.loss_mask[i]));
    }
    print_line(json_pack("{sI sI sI sI ss* so so}", "update", (json_int_t)update, "sample",
                         (json_int_t)number, "epoch", (json_int_t)example->epoch, "example",
                         (json_int_t)example->row, "side", side, "tokens", tokens, "loss_mask",
                         mask));
}

/* Targets stand in brackets. */
static void print_sequence_text(pt_sequence sequence, const char *side)
{
    printf("%s:", side ? side : "tokens");
    for (int64_t i = 0; i < sequence.length; i++) {
        const uint8_t *is_target = &sequence.loss_mask[i];
        bool opens = *is_target && !is_target[-1];
        bool closes = *is_target && (i + 1 == sequence.length || !is_target[1]);
        printf(" %s%" PRId32 "%s", opens ? "[" : "", sequence.tokens[i], closes ? "]" : "");
    }
    putchar('\n');
}

static void print_example(const pt_args *args, const pt_config *config, const pt_dataset *dataset,
                          int64_t number)
{
    pt_example example = pt_dataset_example(dataset, PT_TRAIN, number);
    if (args->form != PT_AS_JSON && example.n_sequences)
        printf("\nsample %" PRId64 ": example %" PRId64 ", epoch %" PRId64 "\n", number,
               example.row, example.epoch);
    for (int64_t i = 0; i < example.n_sequences; i++) {
        const char *side = config->dpo.beta == 0 ? NULL : i ? "rejected" : "chosen";
        pt_sequence sequence = pt_example_sequence(&example, i);
        if (args->form == PT_AS_JSON)
            print_sequence_json(args->update, number, &example, sequence, side);
        else
            print_sequence_text(sequence, side);
    }
}

static pt_status print_batch(pt_arena *arena, const pt_args *args, const pt_config *config,
                             const pt_dataset *dataset, pt_error *err)
{
    pt_batch batch;
    PT_TRY(pt_batches_find(&batch, arena, config, dataset, args->update, err));
    if (batch.warning)
        fprintf(stderr, "ptrain: warning: %s\n", batch.warning);
    if (args->form != PT_AS_JSON)
        printf("update %d takes samples %" PRId64 " to %" PRId64 "%s\n", args->update, batch.first,
               batch.first + batch.count - 1,
               pt_updates_have(config->train.iterations_to_skip, args->update)
                   ? ", which train.iterations_to_skip passes over"
                   : "");
    pt_status status = PT_OK;
    for (int64_t i = 0; i < batch.count && status == PT_OK; i++) {
        pt_arena scratch = {0};
        if (config->dataset.has_examples)
            print_example(args, config, batch.dataset, batch.first + i);
        else
            status = print_sample(&scratch, args, batch.dataset, batch.first + i, err);
        pt_arena_free(&scratch);
    }
    return status;
}

pt_status pt_command_samples(pt_arena *arena, const pt_args *args)
{
    pt_config_request request = args->request;
    request.will_run = true;
    request.count_examples = pt_dataset_count;
    pt_findings findings = {0};
    const pt_config *config = pt_config_load(arena, &request, &findings);
    if (!config) {
        pt_findings_print(&findings, stderr);
        return PT_ERR_INPUT;
    }
    pt_error err;
    pt_dataset *dataset = NULL;
    pt_status status = pt_dataset_open(&dataset, config, &err);
    if (status == PT_OK)
        status = print_batch(arena, args, config, dataset, &err);
    if (status != PT_OK)
        fprintf(stderr, "ptrain: %s\n", err.message);
    pt_dataset_close(dataset);
    return status;
}
