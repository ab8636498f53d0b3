/* A plugin from a later release, with tables, keys, kinds and statuses that this host can't know. */
#include "accelport_plugin.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"

ACCELPORT_MANIFEST(NAME, "7.1.0", "auto=true\nfabric=optical\nfabric=copper\n");

static AccelportStatus create(const AccelportHostRoot *host, const AccelportPair *options,
                              size_t count, AccelportHandle *instance, const AccelportSink *sink) {
  if (host->get_table("metrics.3")) return accelport_fail(sink, ACCELPORT_STATUS_FAILED, "a false table");
  accelport_log(host, 99, "at an unknown level");
  return strcmp(QUIRK, "new_status") == 0 ? accelport_fail(sink, 4711, "entangled") : ACCELPORT_STATUS_OK;
}

static AccelportStatus destroy(AccelportHandle instance, const AccelportSink *sink) {
  return ACCELPORT_STATUS_OK;
}

static AccelportStatus probe(AccelportHandle instance, uint32_t flags, const AccelportSink *sink) {
  accelport_begin_device(sink, 0, "q0", "Photonic", "qpu");
  accelport_put_integer(sink, "qubits", 512);
  accelport_begin_device(sink, 1, "q1", "Photonic", "qpu");
  accelport_put_text(sink, "health", "decohered");
  return ACCELPORT_STATUS_OK;
}

static AccelportStatus stats(AccelportHandle instance, AccelportHandle device, const AccelportSink *sink) {
  AccelportValueRef histogram = {.kind = 77, .len = 1};
  sink->put(sink->context, accelport_text("latency_histogram"), &histogram);
  accelport_put_float(sink, "coolant_kelvin", 0.25);
  return ACCELPORT_STATUS_OK;
}

static const AccelportTableHeader *get_table(const char *id) {
  static const AccelportAcceleratorTable first = {
      .header = {sizeof first}, .create = create, .destroy = destroy, .probe = probe, .stats = stats};
  static const AccelportTableHeader later = {sizeof later};
  if (strcmp(id, "accelerator.2") == 0 || strcmp(id, "memory.2") == 0) return &later;
  return strcmp(id, ACCELPORT_ACCELERATOR_TABLE) == 0 ? &first.header : NULL;
}

ACCELPORT_ENTRY(NAME, get_table);
