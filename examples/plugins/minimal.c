/* The least that a plugin can be: a manifest, three functions and the entry symbol.
 *
 *   cc -shared -fPIC -I sdk/c minimal.c -o libaccelport_plugin_minimal.so */
#include "accelport_plugin.h"

ACCELPORT_MANIFEST("minimal", "1.0.0", "auto=true\n");

static AccelportStatus create(const AccelportHostRoot *host, const AccelportPair *options,
                              size_t option_count, AccelportHandle *instance,
                              const AccelportSink *sink) {
  (void)host, (void)options, (void)option_count, (void)instance, (void)sink;
  return ACCELPORT_STATUS_OK;
}

static AccelportStatus destroy(AccelportHandle instance, const AccelportSink *sink) {
  (void)instance, (void)sink;
  return ACCELPORT_STATUS_OK;
}

static AccelportStatus probe(AccelportHandle instance, uint32_t flags, const AccelportSink *sink) {
  (void)instance, (void)flags;
  accelport_begin_device(sink, 0, "minimal-0", "Minimal device", "npu");
  return ACCELPORT_STATUS_OK;
}

static const AccelportTableHeader *get_table(const char *id) {
  static const AccelportAcceleratorTable table = {
      .header = {sizeof table}, .create = create, .destroy = destroy, .probe = probe};
  return strcmp(id, ACCELPORT_ACCELERATOR_TABLE) == 0 ? &table.header : NULL;
}

ACCELPORT_ENTRY("minimal", get_table);
