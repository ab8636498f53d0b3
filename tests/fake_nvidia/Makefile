# Builds the fake driver in $(OUT)/new and $(OUT)/old, against NVIDIA's headers in $(INCLUDE).
# The files are named and linked as a real installation's are.
FLAGS = -shared -fPIC -pthread -Wall -Wextra -Werror -Wno-deprecated-declarations -isystem $(INCLUDE)

all: $(foreach age,new old,$(OUT)/$(age)/libcuda.so.1 $(OUT)/$(age)/libnvidia-ml.so.1)

$(OUT)/new/%: VERSION = 580.65.06
$(OUT)/old/%: VERSION = 470.256.02
$(OUT)/old/%: FLAGS += -DOLD

define link
	mkdir -p $(@D)
	$(CC) $(FLAGS) $< -Wl,-soname,$(@F) -o $(basename $@).$(VERSION)
	ln -sf $(basename $(@F)).$(VERSION) $@
endef

%/libcuda.so.1: cuda.c machine.h
	$(link)

%/libnvidia-ml.so.1: nvml.c machine.h
	$(link)
