# Every target sets up what it needs in .venv/. docs/install.md has the details.
PYTHON ?= python3
VENV ?= .venv
# For a CUDA build: make setup TORCH=torch==2.13.0
TORCH ?= torch==2.13.0+cpu
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu

ifneq ($(filter dashing eloquent foxy galactic humble iron,$(ROS_DISTRO)),)
$(error This shell has sourced ROS 2 $(ROS_DISTRO), but the package needs Jazzy or later. Use a shell without \
$(ROS_DISTRO). The discovery traffic of Jazzy, also of its wheels from PyPI, can crash Humble nodes on the same domain \
(rmw_fastrtps issues 733 and 797), so use a ROS_DOMAIN_ID that no Humble node has)
endif

ifdef ROS_DISTRO
# A sourced ROS brings rclpy, and its binaries need the NumPy that it ships with.
ROS := $(ROS_DISTRO)
VENV_OPTIONS := --system-site-packages
LOCK ?= requirements/jazzy.txt
RUNTIME := .
else
ROS := wheels
LOCK ?= requirements/newest.txt
RUNTIME := .[ros]
endif

# The ROS wheels mark their own library path as set, which a child in another venv must not inherit.
unexport _ROS_WHEELS_BOOTSTRAP_COMPLETE
INSTALL := $(VENV)/bin/python -m pip install --disable-pip-version-check --quiet
COMPILE := uv pip compile setup.py --quiet --python-version 3.10 --universal --no-annotate --no-header

.PHONY: demo test setup lint lock

demo: $(VENV)/.runtime
	@$(VENV)/bin/capsule-pose demo $(ARGS)

test: setup
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

setup: $(VENV)/.everything

lint: setup
	$(VENV)/bin/python -m ruff check .
	$(VENV)/bin/python -m ruff format --check .
	$(VENV)/bin/python -m mypy

# Needs uv. TORCH pins torch, so the CUDA libraries of its PyPI build stay out.
lock:
	$(COMPILE) --all-extras --upgrade | grep -vE '^(torch|triton|nvidia|cuda)' > requirements/newest.txt
	$(COMPILE) --extra train --extra test --extra lint --constraint requirements/jazzy.in \
		| grep -vE '^(torch|triton|nvidia|cuda)' > requirements/jazzy.txt

$(VENV)/.made-for-$(ROS):
	@if ls $(VENV)/.made-for-* >/dev/null 2>&1; then \
		echo "$(VENV) was made for another ROS 2 than this shell has. Remove it, or pass VENV=another-folder." >&2; \
		exit 1; fi
	$(PYTHON) -m venv $(VENV_OPTIONS) $(VENV)
	@touch $@ $(VENV)/COLCON_IGNORE

$(VENV)/.runtime: $(VENV)/.made-for-$(ROS) setup.py $(LOCK)
	@echo "Installing the runtime into $(VENV); this takes a minute or two."
	$(INSTALL) --constraint $(LOCK) --editable '$(RUNTIME)'
	$(VENV)/bin/capsule-pose setup-ros
	@touch $@

# PyPI's torch brings gigabytes of CUDA. The CPU build comes from pip's own sources if they have it, else from PyTorch.
$(VENV)/.everything: $(VENV)/.runtime
	$(INSTALL) --no-deps '$(TORCH)' 2>/dev/null || $(INSTALL) --no-deps '$(TORCH)' --index-url $(TORCH_INDEX)
	$(INSTALL) --constraint $(LOCK) --editable '.[train,test,lint]'
	@touch $@
