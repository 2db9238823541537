forecast_needs = [plan_dep]
forecast_dep = declare_dependency(
  link_with: static_library('forecast',
    'cost.c', 'forecast.c', 'layout_keys.c', 'rendezvous.c', 'search.c', 'search_space.c',
    'timeline.c', 'traffic.c',
    dependencies: forecast_needs),
  dependencies: forecast_needs,
)
