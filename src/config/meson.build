yaml = dependency('yaml-0.1')
config_dep = declare_dependency(
  link_with: static_library('config',
    'blend.c', 'resolve_sources.c', 'updates.c',
    'bind.c', 'bridge_keys.c', 'changes.c', 'changes_model.c', 'changes_schedule.c', 'cluster.c',
    'copies.c', 'emit.c', 'fields.c', 'findings.c', 'folders.c', 'foreign_files.c', 'formulas.c',
    'import.c', 'import_experts.c',
    'import_extras.c', 'import_rope.c', 'importer.c', 'json_schema.c', 'layer_frequency.c', 'layers.c', 'load.c',
    'merge.c', 'mesh_sizes.c', 'param_groups.c', 'pipeline.c', 'pipeline_layout.c', 'print.c',
    'python_classes.c', 'python_values.c', 'record.c', 'references.c', 'resolve.c',
    'resolve_attention.c', 'resolve_experts.c', 'resolve_optimizer.c', 'resolve_precision.c', 'resolve_window.c',
    'restore.c', 'rules.c', 'rules_checkpoint.c', 'rules_experts.c', 'rules_graphs.c',
    'rules_latent.c', 'rules_mesh.c', 'rules_model.c', 'rules_narrow.c', 'rules_optimizer.c',
    'rules_pipeline.c', 'rules_precision.c', 'rules_rewrites.c', 'rules_run.c', 'rules_sharding.c',
    'rules_speed.c', 'scalar.c', 'schema.c', 'settings.c', 'signals.c', 'tree.c',
    dependencies: [base_dep, yaml]),
  dependencies: [base_dep, yaml],
)
