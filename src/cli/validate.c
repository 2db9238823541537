/* ptrain validate: walks the rule table and stops there. */
#include "cli/commands.h"

pt_status pt_command_validate(pt_arena *arena, const pt_args *args)
{
    pt_findings findings = {0};
    const pt_config *config = pt_config_load(arena, &args->request, &findings);
    if (args->json) {
        pt_findings_print_json(&findings, config ? config->world_size : args->request.world_size,
                               stdout);
        return config ? PT_OK : PT_ERR_INPUT;
    }

    pt_findings_print(&findings, stderr);
    if (!config)
        return PT_ERR_INPUT;
    printf("valid for a world of %d%s\n", config->world_size,
           args->request.world_size ? "" : ", the smallest that fits; --world-size checks another");
    return PT_OK;
}
