/* A C plugin that fills every slot of accelerator.1 and memory.1, on the 1.0 header beside it. */
#include <stdlib.h>

#include "accelport_plugin.h"

ACCELPORT_MANIFEST("frozen", "1.0.0", "vendor=Frozen\nauto=true\noom_device=FROZEN_IS_FULL\n");

#define OK ACCELPORT_STATUS_OK
#define CALL(name, ...) \
  static AccelportStatus name(AccelportHandle instance, ##__VA_ARGS__, const AccelportSink *sink)
#define ON_DEVICE(name, ...) CALL(name, AccelportHandle device, ##__VA_ARGS__)
#define REFUSE(why) accelport_fail(sink, ACCELPORT_STATUS_INVALID_ARGUMENT, why)
#define AT(place) ((char *)place.allocation + place.offset)
#pragma GCC diagnostic ignored "-Wunused-parameter"

static AccelportStatus create(const AccelportHostRoot *host, const AccelportPair *options,
                              size_t count, AccelportHandle *instance, const AccelportSink *sink) {
  const AccelportValueRef *lanes = accelport_option(options, count, "lanes");
  *instance = lanes ? *lanes->integers : 1;
  accelport_log(host, ACCELPORT_LOG_INFO, "thawed");
  return OK;
}

CALL(destroy) { return OK; }

CALL(probe, uint32_t flags) {
  accelport_put_text(sink, "driver_version", "1.0");
  accelport_begin_device(sink, 0, "ice", "Frozen in C", "npu");
  accelport_put_boolean(sink, "unified_memory", 1);
  accelport_put_integers(sink, "nearby_cpus", (int64_t[]){0, 2}, 2);
  accelport_put_integer(sink, "frozen_lanes", instance);
  return OK;
}

CALL(parse_devices, const AccelportDeviceRequest *request) {
  if (request->kind != ACCELPORT_REQUEST_COUNT) return ACCELPORT_STATUS_UNSUPPORTED;
  return accelport_put_integer(sink, "slots", request->count), OK;
}

CALL(open_device, AccelportText id, AccelportHandle *device) {
  if (!accelport_text_is(id, "ice")) return REFUSE("no such device");
  return *device = (AccelportHandle)calloc(1, sizeof(int)), OK;
}

ON_DEVICE(close_device) { return free((void *)device), OK; }
ON_DEVICE(stats) { return accelport_put_float(sink, "temperature_celsius", -4.5), OK; }
ON_DEVICE(setup) { return __atomic_add_fetch((int *)device, 1, __ATOMIC_SEQ_CST), OK; }
ON_DEVICE(teardown) {
  if (*(_Atomic int *)device == 0) return REFUSE("it is not set up");
  return __atomic_sub_fetch((int *)device, 1, __ATOMIC_SEQ_CST), OK;
}
ON_DEVICE(enter, AccelportHandle *previous) { return *previous = 42, OK; }
ON_DEVICE(leave, AccelportHandle previous) { return previous == 42 ? OK : REFUSE("a wrong token"); }

ON_DEVICE(allocate, uint64_t bytes, AccelportAllocation *allocation) {
  if (bytes >> 30) return accelport_fail(sink, ACCELPORT_STATUS_OUT_OF_MEMORY, "FROZEN_IS_FULL");
  return allocation->address = allocation->handle = (AccelportHandle)malloc(bytes), OK;
}
ON_DEVICE(release, AccelportHandle allocation) { return free((void *)allocation), OK; }
ON_DEVICE(write_to, AccelportPlace to, const uint8_t *from, size_t bytes) {
  return memcpy(AT(to), from, bytes), OK;
}
ON_DEVICE(read_from, uint8_t *to, AccelportPlace from, size_t bytes) {
  return memcpy(to, AT(from), bytes), OK;
}
ON_DEVICE(copy, AccelportPlace to, AccelportPlace from, uint64_t bytes) {
  return memcpy(AT(to), AT(from), bytes), OK;
}
ON_DEVICE(synchronize) { return OK; }

static const AccelportTableHeader *get_table(const char *id) {
  static const AccelportAcceleratorTable accelerator = {
      {sizeof accelerator}, create, destroy, probe, parse_devices, open_device,
      close_device, stats, setup, teardown, enter, leave};
  static const AccelportMemoryTable memory = {
      {sizeof memory}, allocate, release, write_to, read_from, copy, synchronize};
  if (strcmp(id, ACCELPORT_MEMORY_TABLE) == 0) return &memory.header;
  return strcmp(id, ACCELPORT_ACCELERATOR_TABLE) == 0 ? &accelerator.header : NULL;
}

ACCELPORT_ENTRY("frozen", get_table);
