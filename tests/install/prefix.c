/* What `meson install` leaves, used from another place than the prefix that it was built for. */
#include "cli/ptrain.h"

#define STAGE "\"$PWD/a stage\""
#define INSTALLED STAGE BIN_DIR "/ptrain"

/* Through links, which spares the build's own record of what it has installed. The plug-in is left
 * out, as it takes minutes to build. */
static void install(void)
{
    expect_exit(0, "mkdir build && ln -s " BUILD_ROOT "/* build && rm build/meson-logs && "
                   "mkdir build/meson-logs && meson install -C build --no-rebuild "
                   "--tags runtime,doc,man --destdir " STAGE);
}

static void expect_recipes_work(void)
{
    expect_contains(expect_exit(0, INSTALLED " --version").out, "a stage" DATA_DIR "/configs\n");
    /* A path that cannot be seen would be a warning. */
    outcome got = expect_exit(0, "for file in " SOURCE_ROOT "/configs/*; do " INSTALLED
                                 " validate " STAGE DATA_DIR
                                 "/configs/${file##*/} --ignore no-data || exit; done 2>&1");
    cr_expect_null(strstr(got.out, "data_path"), "%s", got.out);
    expect_exit(0, "ln -s " INSTALLED " link && ./link run " STAGE DATA_DIR
                   "/configs/quickstart.yaml --ranks 4 --device cpu train.exit_interval=1 "
                   "model.seq_length=8 model.num_layers=1 logger.metrics_path=metrics.jsonl");
    cr_expect_eq(metric("loss").count, 1);
}

static void expect_plug_in_is_found(void)
{
    expect_exit(0, "mkdir -p " STAGE PLUGIN_DIR " && cp " BUILD_ROOT
                   "/tests/check/libwrong-gpu.so " STAGE PLUGIN_DIR "/libptrain-cuda.so");
    expect_contains(expect_exit(0, INSTALLED " --version").out,
                    "a stage" PLUGIN_DIR "/libptrain-cuda.so\n");
    expect_exit(0, INSTALLED " run " TINY_FILE TINY_DATA GPT2_LIKE "--device cuda");
}

static void expect_man_page_has_every_word_of_help(void)
{
    const char *page = expect_exit(0, "tr -d '\\\\' <" STAGE MAN_DIR "/man1/ptrain.1").out;
    char *help = text_of("%s", expect_exit(0, PTRAIN " --help").out);
    for (char *word; (word = strsep(&help, " \n"));)
        cr_expect(strstr(page, word) || strstr("usage: Exit status:", word), "no %s", word);
    expect_contains(page, ".SS validate\n");
    expect_contains(page, ".TP\n&fB--ranks NfR\n&N ranks");
}

Test(prefix, works_after_a_move)
{
    install();
    expect_recipes_work();
    expect_plug_in_is_found();
    expect_contains(expect_exit(0, INSTALLED "-tokenize --help").out, "--tokenizer");
    expect_man_page_has_every_word_of_help();
    expect_exit(0, "cd " STAGE DATA_DIR " && test -x scripts/train.sbatch && "
                   "test -s docs/installing.md && test -s ../bash-completion/completions/ptrain");
}

Test(prefix, the_version_lists_the_features)
{
    const char *text = expect_exit(0, PTRAIN " --version").out;
    cr_expect_eq(strncmp(text, "ptrain 0.", 9), 0);
    cr_expect_eq(!strstr(text, "\nMPI        no\n"), PT_HAVE_MPI, "%s", text);
    cr_expect_eq(!strstr(text, "\nPMIx       no\n"), PT_HAVE_PMIX, "%s", text);
    expect_contains(text, "baseline");
}
