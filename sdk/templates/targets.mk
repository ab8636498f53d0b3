
PREFIX ?= /usr/local
XDG_DATA_HOME ?= $(HOME)/.local/share
ACCELPORT ?= accelport
PYTHON ?= python3

.PHONY: check install install-user wheel

check: $(PLUGIN)
	$(ACCELPORT) check $(PLUGIN)

install: $(PLUGIN)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib/accelport" $(PLUGIN)

install-user: $(PLUGIN)
	install -D -m 644 -t "$(XDG_DATA_HOME)/accelport/plugins" $(PLUGIN)

wheel: $(PLUGIN)
	$(PYTHON) -m pip wheel --no-deps --config-settings=--build-option=--plat-name=linux_$(shell uname -m) .
