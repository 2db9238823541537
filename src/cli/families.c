/* ptrain families: prints the families of Hugging Face models that are imported and exported. */
#include <string.h>

#include "cli/commands.h"
#include "cli/listing.h"
#include "families/registry.h"

static json_t *families_json(void)
{
    json_t *list = json_array();
    for (int i = 0; i < pt_family_count; i++) {
        const pt_family *family = pt_families[i];
        json_array_append_new(list, json_pack("{ss ss? ss ss ss}", "model_type", family->model_type,
                                              "text_part_of", family->wrapper.model_type, "class",
                                              family->class_name, "models", family->models,
                                              "architecture", family->summary));
    }
    return json_pack("{so}", "families", list);
}

static void print_text(void)
{
    for (int i = 0; i < pt_family_count; i++) {
        const pt_family *family = pt_families[i];
        printf("%-18s %s", family->model_type, family->models);
        if (family->wrapper.model_type)
            printf(", also within %s", family->wrapper.model_type);
        printf("\n    %s\n", family->summary);
    }
}

static void print_markdown(pt_arena *arena)
{
    puts("# Model families\n\nGenerated from `ptrain families` by `scripts/reference`. "
         "[Importing and exporting](models.md) says how to use them.\n\n"
         "| `model_type` | Models | Architecture | Megatron-Bridge's providers |\n"
         "|---|---|---|---|");
    for (int i = 0; i < pt_family_count; i++) {
        const pt_family *family = pt_families[i];
        printf("| `%s`", family->model_type);
        if (family->wrapper.model_type)
            printf(", also within `%s`", family->wrapper.model_type);
        printf(" | %s | %s |", family->models, family->summary);
        for (const pt_family_provider *p = family->providers; p && p->names; p++)
            for (char *rest = pt_arena_printf(arena, "%s", p->names); rest;)
                printf(" `%s`", strsep(&rest, " "));
        puts(" |");
    }
}

pt_status pt_command_families(pt_arena *arena, const pt_args *args)
{
    if (args->form == PT_AS_JSON)
        pt_listing_print_json(families_json());
    else if (args->form == PT_AS_MARKDOWN)
        print_markdown(arena);
    else
        print_text();
    return PT_OK;
}
