suites += {'checkpoint': [files('hf_model.c', 'hf_weights.c', 'safetensors.c'), [checkpoint_dep, config_dep]]}
