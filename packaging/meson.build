# What is installed beside the programs. data_dir has the layout of a checkout, so the manual's links
# and commands hold there too.
root = meson.project_source_root()

recipes_with_text = ['deepseek_proxy.yaml', 'quickstart.yaml']
install_subdir(root / 'configs', exclude_files: recipes_with_text, install_dir: data_dir,
  install_tag: 'runtime')
foreach recipe : recipes_with_text
  configure_file(input: root / 'configs' / recipe, output: recipe, capture: true,
    command: ['sed', 's|data_path: |&${oc.env:PTRAIN_DATADIR}/|', '@INPUT@'],
    install_dir: data_dir / 'configs', install_tag: 'runtime')
endforeach
# Their text.
install_subdir(root / 'src', install_dir: data_dir, install_tag: 'runtime')
install_data(root / 'COPYING', install_dir: data_dir, install_tag: 'runtime')

install_data(root / 'scripts/train.sbatch', root / 'scripts/pytorchjob.yaml',
  install_dir: data_dir / 'scripts', install_tag: 'runtime')
install_data('completion.bash', rename: 'ptrain', install_tag: 'runtime',
  install_dir: get_option('datadir') / 'bash-completion/completions')

install_data(root / 'README.md', root / 'CHANGELOG.md', root / 'CONTRIBUTING.md',
  install_dir: data_dir, install_tag: 'doc')
install_subdir(root / 'docs', install_dir: data_dir, install_tag: 'doc')
man_page = custom_target(input: ptrain, output: 'ptrain.1', capture: true,
  command: [find_program('man-page'), '@INPUT@'],
  install: true, install_dir: get_option('mandir') / 'man1', install_tag: 'man')
