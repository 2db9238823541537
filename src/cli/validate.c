/* ptrain validate: walks the rule table, and previews the start where that can be seen. */
#include "base/text.h"
#include "cli/commands.h"
#include "cli/outset.h"
#include "config/bridge/keys.h"
#include "config/print.h"
#include "config/schema/schema.h"

pt_status pt_command_validate(pt_arena *arena, const pt_args *args)
{
    pt_findings findings = {0};
    pt_printed_config printed = {0};
    pt_error err;
    pt_status printing =
        args->print ? pt_config_print(&printed, arena, &args->request, &findings, &err) : PT_OK;
    pt_config_request request = args->request;
    request.count_examples = pt_outset_count;
    const pt_config *config =
        args->print ? printed.config : pt_config_load(arena, &request, &findings);
    const char *outset =
        config && !args->print ? pt_outset_judge(&findings, arena, config, &request) : "";
    int world_size = config ? config->world_size : args->request.world_size;
    pt_status status = pt_findings_count(&findings, PT_ERROR) ? PT_ERR_INPUT : PT_OK;
    const char *megatron = args->request.megatron ? PT_MEGATRON_VERSION : NULL;
    if (args->form == PT_AS_JSON) {
        pt_findings_print_json(&findings, world_size, megatron, stdout);
        return status;
    }

    if (args->form == PT_AS_GITHUB)
        pt_findings_print_github(&findings, stdout);
    else
        pt_findings_print(&findings, stderr);
    FILE *out = args->print ? stderr : stdout;
    if (megatron)
        fprintf(out, "checked against the limits of %s\n", megatron);
    if (config && status == PT_OK)
        fprintf(out, "valid for a world of %d%s\n", world_size,
                args->request.world_size ? ""
                                         : ", the smallest that fits; --world-size checks another");
    else if (status == PT_OK)
        fputs("valid as far as it can be checked without the model's config.json\n", out);
    fputs(outset, out);
    if (printed.yaml)
        fputs(printed.yaml, stdout);
    if (printing != PT_OK)
        fprintf(stderr, "ptrain: --print: %s\n", pt_text_visible(arena, err.message));
    return status != PT_OK ? status : printing;
}
