#include "config/resolve/folders.h"

#include <dirent.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/count.h"
#include "base/file.h"
#include "config/bridge/saved_run.h"
#include "config/import/importer.h"

#define SAVE_KEY "checkpoint.save"
#define CARRIED_CONFIG "imported.config.json"

/* A run that has saved since it began from the folder no longer needs it. */
static void refuse_other_formats(pt_settings *s, const char *key)
{
    pt_value *folder = pt_settings_at(s, key);
    bool is_imported = strcmp(key, FOLDER_KEY) == 0;
    if (!folder->set || (is_imported && pt_import_holds(s, folder->text, "config.json")))
        return;
    const char *update = pt_saved_run_update(s->arena, folder->text), *ours;
    const char *fault = update ? pt_saved_run_fault(s->arena, update) : NULL;
    json_t *record = fault ? pt_settings_record_naming(s, key, &ours) : NULL;
    if (fault && !record) {
        folder->in_doubt = true;
        pt_settings_report(s, "megatron-checkpoint", key, NULL,
                           FORMAT("Megatron's checkpoint %s %s", update, fault),
                           "Name the folder of another update, or have Megatron save it again with "
                           "--ckpt-format torch_dist.");
    }
    json_decref(record);
}

/* Megatron names an update's folder as ptrain does, so each would take the other's for its own. */
static bool refuse_saving_among_megatrons(pt_settings *s)
{
    pt_value *save = pt_settings_at(s, SAVE_KEY);
    if (!pt_saved_run_update(s->arena, save->text))
        return false;
    save->in_doubt = true;
    pt_settings_report(
        s, "megatron-checkpoint", SAVE_KEY, NULL,
        FORMAT(SAVE_KEY " is %s, which holds Megatron's checkpoints, and ptrain never writes among "
                        "those",
               save->text),
        "To continue that run, name the folder in checkpoint.load, and give " SAVE_KEY
        " a new one.");
    return true;
}

static void refuse_adapters(pt_settings *s, const char *key)
{
    pt_value *folder = pt_settings_at(s, key);
    if (!folder->set || !pt_import_holds(s, folder->text, "adapter_config.json") ||
        pt_import_holds(s, folder->text, "config.json") || pt_import_is_run(s, folder->text))
        return;
    folder->in_doubt = true;
    pt_settings_report(
        s, "peft-folder", key, NULL,
        FORMAT("%s is %s, which holds a PEFT adapter and no model", key, folder->text),
        "Name that folder in peft.adapter_path, and the model that it was trained "
        "on in " FOLDER_KEY ".");
}

/* The system would take "s3://bucket" for a local folder named "s3:". */
static void refuse_urls(pt_settings *s)
{
    static const char *const keys[] = {SAVE_KEY,
                                       "checkpoint.load",
                                       FOLDER_KEY,
                                       "peft.adapter_path",
                                       "logger.metrics_path",
                                       "logger.tensorboard_dir"};
    for (int i = 0; i < PT_LENGTH(keys); i++) {
        pt_value *path = pt_settings_at(s, keys[i]);
        if (!path->text || !pt_file_is_url(path->text))
            continue;
        path->in_doubt = true;
        pt_settings_report(
            s, "url", keys[i], NULL,
            FORMAT("%s is the URL %s, but ptrain reads and writes only files", keys[i], path->text),
            "Name a path on a file system that all nodes share, such as where that storage is "
            "mounted.");
    }
}

static const char *unfit_for_saving(pt_settings *s, const char *folder)
{
    struct stat info;
    if (stat(folder, &info) == 0 && !S_ISDIR(info.st_mode))
        return "a file";
    return pt_import_names_an_update(basename(FORMAT("%s", folder))) ? "the folder of one update"
                                                                     : NULL;
}

/* Refuses folders that no run could use, as far as they can be seen from here. */
void pt_settings_check_folders(pt_settings *s)
{
    const char *save = pt_settings_at(s, SAVE_KEY)->text;
    const char *load = pt_settings_at(s, "checkpoint.load")->text;
    refuse_urls(s);
    refuse_other_formats(s, FOLDER_KEY);
    if (!refuse_saving_among_megatrons(s) || !pt_file_is_same(save, load))
        refuse_other_formats(s, "checkpoint.load");
    refuse_adapters(s, FOLDER_KEY);
    refuse_adapters(s, "checkpoint.load");

    /* A run reports an unfit folder when it locks it, and a run that only evaluates needs none. */
    const char *unfit = save && !s->request->will_run ? unfit_for_saving(s, save) : NULL;
    if (unfit && !ON("validation.skip_train") && !ON("train.skip_train"))
        pt_settings_report(s, "ckpt-folder", SAVE_KEY, NULL,
                           FORMAT(SAVE_KEY " is %s, which is %s", save, unfit),
                           "Name the folder that is to hold a folder for each update.");
}

/* Returns the configuration that the checkpoint records, if `key` has the same text there as here.
 * The caller owns it. */
static json_t *record_naming(pt_settings *s, const char *checkpoint, const char *key)
{
    json_t *manifest = json_load_file(FORMAT("%s/manifest.json", checkpoint), 0, NULL);
    json_t *record = json_object_get(manifest, "config");
    const char *named = json_string_value(json_object_get(record, key));
    record = named && strcmp(named, pt_settings_at(s, key)->text) == 0 ? json_incref(record) : NULL;
    json_decref(manifest);
    return record;
}

static json_t *find_record(pt_settings *s, const char *folder, const char *key,
                           const char **checkpoint)
{
    *checkpoint = folder;
    json_t *record = record_naming(s, folder, key);
    DIR *listing = opendir(folder);
    if (!listing)
        return record;
    for (const struct dirent *entry; !record && (entry = readdir(listing));) {
        *checkpoint = FORMAT("%s/%s", folder, entry->d_name);
        if (pt_import_names_an_update(entry->d_name))
            record = record_naming(s, *checkpoint, key);
    }
    closedir(listing);
    return record;
}

json_t *pt_settings_record_naming(pt_settings *s, const char *key, const char **checkpoint)
{
    static const char *const folders[] = {SAVE_KEY, "checkpoint.load"};
    json_t *record = NULL;
    for (int i = 0; i < PT_LENGTH(folders) && !record; i++)
        if (pt_settings_at(s, folders[i])->text)
            record = find_record(s, pt_settings_at(s, folders[i])->text, key, checkpoint);
    return record;
}

const char *pt_settings_base_stand_in(pt_settings *s, bool *was_run)
{
    const char *base = pt_settings_at(s, FOLDER_KEY)->text, *checkpoint;
    if (pt_import_holds(s, base, "config.json") || pt_import_is_run(s, base))
        return NULL;
    json_t *record = pt_settings_record_naming(s, FOLDER_KEY, &checkpoint);
    if (!record)
        return NULL;
    *was_run = json_object_get(record, "checkpoint.pretrained_run") != NULL;
    json_decref(record);
    return *was_run || pt_import_holds(s, checkpoint, CARRIED_CONFIG) ? checkpoint : NULL;
}

const char *pt_settings_carried_config(pt_settings *s, const char *folder)
{
    const char *path = FORMAT("%s/" CARRIED_CONFIG, folder);
    DIR *listing = opendir(folder);
    if (!listing)
        return NULL;
    for (const struct dirent *entry; !pt_file_exists(path) && (entry = readdir(listing));)
        if (pt_import_names_an_update(entry->d_name))
            path = FORMAT("%s/%s/" CARRIED_CONFIG, folder, entry->d_name);
    closedir(listing);
    return pt_file_exists(path) ? path : NULL;
}
