/* Which layers each chunk gets. */
#include "base/count.h"
#include "config/loading.h"

#define PP "model.pipeline_model_parallel_size="
#define VPP "model.virtual_pipeline_model_parallel_size="
#define LAYERS "train.global_batch_size=8 model.num_layers="
#define LAYOUT "model.pipeline_model_parallel_layout="
#define FIRST "model.num_layers_in_first_pipeline_stage="
#define LAST "model.num_layers_in_last_pipeline_stage="
#define EMBEDDING "model.account_for_embedding_in_pipeline_split=true "
#define LOSS "model.account_for_loss_in_pipeline_split=true "
#define TEN_ON_FOUR LAYERS "10 " PP "4 "

static const char *chunks_of(const pt_config *config)
{
    const pt_model_config *m = &config->model;
    const char *text = "";
    for (int c = 0; c < m->pipeline_model_parallel_size * m->virtual_pipeline_model_parallel_size;
         c++)
        text = text_of("%s%s%d", text, c ? " " : "", (int)m->chunk_layers[c]);
    return text;
}

Test(pipeline, each_way_to_split_gives_its_chunks)
{
    static const char *const cases[][2] = {
        {"", "2"},
        {EMBEDDING LOSS, "2"},
        {FIRST "2 " LAST "2", "2"},
        {LAYERS "4 " VPP "3", "1 2 1"},
        {LAYERS "9 " PP "4", "2 2 3 2"},
        {TEN_ON_FOUR, "2 3 3 2"},
        {TEN_ON_FOUR VPP "2", "1 1 1 1 1 2 2 1"},
        {TEN_ON_FOUR LOSS, "3 3 3 1"},
        {TEN_ON_FOUR EMBEDDING LOSS, "2 3 3 2"},
        {LAYERS "6 " PP "2 " VPP "2 " EMBEDDING LOSS, "1 2 2 1"},
        {TEN_ON_FOUR FIRST "1", "1 3 3 3"},
        {TEN_ON_FOUR FIRST "2", "2 3 3 2"},
        {TEN_ON_FOUR LAST "2", "2 3 3 2"},
        {TEN_ON_FOUR FIRST "0 " LAST "1", "0 4 5 1"},
        {TEN_ON_FOUR FIRST "6 " LAST "4", "6 0 0 4"},
        {TEN_ON_FOUR VPP "2 " FIRST "3 " LAST "3", "1 1 1 2 2 1 1 1"},
        {TEN_ON_FOUR LAYOUT "Et|(tt|)*4,t||L", "1 2 2 2 2 1 0 0"},
        {LAYERS "7 " PP "2 " LAYOUT "Et*3|t*4L", "3 4"},
        {LAYERS "12 " PP "2 " LAYOUT "E(t*3)*4(t|)*0,t*0|*3L", "12 0 0 0"},
        {LAYERS "3 " PP "3 " LAYOUT "[[Embedding,decoder,decoder],[],[decoder,loss]]", "2 0 1"},
        {TEN_ON_FOUR "model.hybrid_layer_pattern=*-|*-*-|*-*|-", "2 4 3 1"},
        {PP "2 model.num_layers=null model.hybrid_override_pattern=|*-|-|", "0 2 1 0"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        const char *got = chunks_of(config_of(cases[i][0]));
        cr_expect(strcmp(got, cases[i][1]) == 0, "%s gives %s", cases[i][0], got);
    }
    const pt_model_config *m = &config_of(PP "2 model.hybrid_layer_pattern=*|-")->model;
    cr_expect_str_eq(layers_of(m), "* -");
    const char *folded = "model:\n  pipeline_model_parallel_layout: >\r\n    E t |\r\n    t L\r\n";
    cr_expect_str_eq(chunks_of(accepted(load_yaml(folded, PP "2"))), "1 1");
}

static void expect_even(int pp, int vpp, int n_layers)
{
    const int64_t *layers =
        config_of(text_of(LAYERS "%d " PP "%d " VPP "%d", n_layers, pp, vpp))->model.chunk_layers;
    int n = pp * vpp;
    int64_t sum = 0;
    for (int stage = 0; stage < pp; stage++) {
        int64_t held = 0;
        for (int c = stage; c < n; c += pp) {
            cr_expect(layers[c] == n_layers / n || layers[c] == n_layers / n + 1);
            held += layers[c];
        }
        cr_expect(held == n_layers / pp || held == n_layers / pp + 1);
        sum += held;
    }
    cr_expect_eq(sum, n_layers);
    cr_expect_eq(layers[n - 1], n_layers / n);
    cr_expect(layers[0] == n_layers / n || n_layers % n == n - 1, "%d on %d × %d", n_layers, pp,
              vpp);
}

Test(pipeline, the_default_evens_out_stages_and_chunks_and_spares_the_ends)
{
    for (int pp = 1; pp <= 4; pp++)
        for (int vpp = 1; vpp <= 3; vpp++)
            for (int n_layers = pp * vpp; n_layers <= 2 * pp * vpp; n_layers++)
                expect_even(pp, vpp, n_layers);
}

Test(pipeline, a_bad_layout_gets_one_finding_that_names_the_fault)
{
    static const char *const cases[][2] = {
        {"t|tL", "does not start with the embedding"},
        {"'|EttL'", "does not start with the embedding"},
        {"Et|t", "does not end with the loss"},
        {"EttL|", "goes on after the loss"},
        {"Et|tL*2", "goes on after the loss"},
        {"Et|EtL", "more than one embedding"},
        {"Etm|tL", "multi-token prediction"},
        {"ET|TL", "stray T"},
        {"Et\\|tL", "stray \\"},
        {"Et)|tL", "stray )"},
        {"Et*2*2|L", "stray *"},
        {"Et×2|L", "none of its symbols"},
        {"Et*|tL", "no number"},
        {"E(t|tL", "does not end in )"},
        {"E(t|)tL", "does not end in )"},
        {"E((t)*2|)*1L", "within parentheses"},
        {"Et*99999999999999999999|L", "2^31"},
        {"Ett|*2000000000L", "over 65536 chunks"},
        {"Ett()*2000000000|L", "symbols"},
        {"[embedding,decoder,decoder,loss]", "where a chunk's list belongs"},
        {"[[embedding,decoder],[encoder,loss]]", "names encoder"},
        {"[[embedding,decoder],[mtp,decoder,loss]]", "multi-token prediction"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        expect_findings(load(text_of(PP "4 " LAYOUT "%s", cases[i][0])), "layout", cases[i][1]);
    expect_findings(load(PP "2 " LAYOUT "Et*2147483647|t*2147483647L"), "layout",
                    "4294967294 layers");
    expect_findings(load(PP "4 " LAYOUT "[]"), "layout", "does not end with the loss");
    expect_findings(load(PP "2 model.hybrid_layer_pattern=|"), "pattern", "no layers");
    expect_findings(load(PP "2 " LOSS "model.hybrid_layer_pattern=*|-"), "layers-split", "*|-");
}
