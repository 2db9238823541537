/* The schema's rows for the examples of fine-tuning. */
/* clang-format off */
    {DATA, FIELD(dataset.dataset_root), TEXT,
     .help = "Fine-tuning's rows: a folder with training, validation and test files; or one file "
             "or a glob, which dataset.split divides; or a folder that ptrain-tokenize prepared."},
    {DATA, FIELD(dataset.mock_examples), WHOLE("[0, 1048576]"), .fallback = "0",
     .help = "Fine-tunes on this many synthetic examples of uneven length, instead of rows."},
    {OPERATION, FIELD(dataset.path_to_cache), TEXT,
     .help = "The folder that keeps prepared examples; by default ptrain in the user's cache "
             "folder."},
    {OPERATION, FIELD(dataset.do_validation), FLAG, .fallback = "true",
     .help = "Evaluates the validation examples, if there are any."},
    {OPERATION, FIELD(dataset.do_test), FLAG, .fallback = "true",
     .help = "Evaluates the test examples at the end, if there are any."},
    {DATA, FIELD(dataset.drop_last), FLAG,
     .help = "Leaves out the examples of an epoch's short last batch, unless train.num_epochs is "
             "set. By default they are kept."},
    {DATA, FIELD(tokenizer.chat_template), TEXT,
     .help = "A chat template, as Jinja or as a file's path, instead of the model's. An export "
             "carries it."},
    {TRAINING, FIELD(dpo.beta), POSITIVE, .resolved_range = "[0, 3.4e38]",
     .help = "Trains on preference pairs by DPO. A larger value keeps the model nearer to where it "
             "started; 0.1 is usual."},

    {DATA, FIELD(dataset.has_examples), FLAG, .fallback = "false"},
