suites += {'checkpoint': [files('hf_model.c', 'hf_weights.c', 'quantised.c', 'chunks.c', 'pickle.c', 'reading.c', 'safetensors.c'), [checkpoint_dep, settings_dep]]}
