checkpoint_needs = [exec_dep, pcre2, xxhash]
checkpoint_dep = declare_dependency(
  link_with: static_library('checkpoint',
    'adapters/base.c', 'adapters/merged.c', 'adapters/peft_export.c', 'adapters/peft_match.c',
    'adapters/peft_modules.c', 'adapters/peft_selection.c', 'adapters/peft_weights.c',
    'foreign/export_folder.c',
    'foreign/assets.c', 'foreign/hf_attempt.c', 'foreign/hf_config.c',
    'foreign/hf_export.c', 'foreign/hf_extras.c', 'foreign/hf_folder.c', 'foreign/hf_form.c',
    'foreign/hf_match.c', 'foreign/hf_predictors.c', 'foreign/hf_stored.c', 'foreign/hf_tiles.c',
    'foreign/hf_members.c', 'foreign/hf_names.c', 'foreign/hf_tensors.c', 'foreign/hf_weights.c',
    'format/carried.c', 'format/folder.c', 'format/manifest.c', 'format/reader.c',
    'format/writer.c', 'state/compatible.c', 'state/identity.c', 'state/initialise.c', 'state/restore.c',
    'state/resume.c', 'state/saver.c', 'state/snapshot.c', 'state/start.c',
    'state/frozen.c', 'state/inputs.c', 'state/position.c',
    'foreign/chat_assets.c',
    dependencies: checkpoint_needs),
  dependencies: checkpoint_needs,
)
