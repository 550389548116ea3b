# Each target sets up its own virtual environment. VENV= puts it elsewhere; CONSTRAINTS= (empty) lets pip choose versions.
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
RUNNABLE := $(VENV)/.runnable
INSTALLED := $(VENV)/.installed
CLIENTS := .venv-clients
SETUP := pyproject.toml xinference_tts_plugin.pth $(CONSTRAINTS)

.PHONY: demo test quick gpu arm lint install clients constraints

# MODEL= names a model of the catalog, MODEL_PATH= a checkpoint's folder.
demo: $(RUNNABLE)
	$(BIN)/python examples/demo.py $(if $(MODEL),--model "$(MODEL)") $(if $(MODEL_PATH),--model-path "$(MODEL_PATH)")

# OpenMP's idle threads would spin against the other worker.
test: $(INSTALLED) $(CLIENTS)/.installed
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

# The tests that need no server, browser or download. Tiny models run faster on one thread.
# The ignored files import the server, which alone takes half a minute.
quick: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadgroup -m "not (server or browser or download)" \
		--ignore tests/serving --ignore tests/docs/test_reference.py --ignore tests/studio/test_guarded.py $(ARGS)

# The GPU's tests, and its benchmark at 10 and 20 requests a second. MODEL= is a name or a folder.
# Then TensorRT's tests, and FLOW_MODEL= timed without and with it.
gpu: MODEL ?= Qwen3-TTS-12Hz-1.7B-CustomVoice
gpu: FLOW_MODEL ?= Fun-CosyVoice3-0.5B
gpu: $(INSTALLED)
	$(BIN)/python -m pytest tests/backends/test_triton_kernels.py tests/backends/test_cuda.py
	$(BIN)/python -m pytest tests/training -k cuda
	$(BIN)/xinference-tts bench "$(MODEL)" --device cuda --streams 1,8,32 --rate 10,20 --frames 63
	$(BIN)/python -m pip install $(if $(CONSTRAINTS),-c $(CONSTRAINTS)) -e ".[tensorrt]"
	$(BIN)/python -m pytest tests/backends/test_tensorrt.py
	for backend in cuda tensorrt; do \
		$(BIN)/xinference-tts bench "$(FLOW_MODEL)" --backend $$backend --streams 1,4 --frames 250 || exit; \
	done

# The kernels' tests on an emulated ARM processor. The script says what it needs.
arm: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" scripts/emulate_arm.sh -m pytest tests/backends/test_cpu_kernels.py $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

clients: $(CLIENTS)/.installed

define INSTALL
@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
$(BIN)/python -m pip install $(if $(CONSTRAINTS),-c $(CONSTRAINTS))
endef

$(RUNNABLE): $(SETUP)
	$(INSTALL) -e ".[piper]"
	touch $@

$(INSTALLED): $(SETUP)
	$(INSTALL) -e ".[piper,align,train,gguf,openvino,dev]"
	touch $(RUNNABLE) $@

# Pipecat and LiveKit pin libraries that we use too, so they live apart.
# uv, which comes with Xinference, is the quicker; pip is for an index that only its own configuration names.
$(CLIENTS)/.installed: tests/clients/requirements.txt | $(INSTALLED)
	$(BIN)/python -m venv --clear --without-pip $(CLIENTS)
	$(BIN)/uv pip install --quiet --system-certs --python $(CLIENTS)/bin/python -r $< \
		|| $(BIN)/python -m pip --python $(CLIENTS)/bin/python install --no-compile -r $<
	touch $@

define PIN
import re, tomllib
from importlib.metadata import version

project = tomllib.load(open("pyproject.toml", "rb"))["project"]
for extra in "tensorrt", "livekit", "pipecat":  # one needs a GPU, and tests/clients pins the others
    del project["optional-dependencies"][extra]
wanted = sum(project["optional-dependencies"].values(), project["dependencies"])
print("# The tested versions of our direct dependencies and tools, for development and CI. To refresh them:")
print("#   make test constraints VENV=.venv-latest CONSTRAINTS=")
for name in sorted({re.match(r"[\w.-]+", line)[0] for line in wanted}):
    print(f"{name}=={version(name).partition('+')[0]}")
endef

constraints: export PIN := $(PIN)
constraints: $(INSTALLED)
	$(BIN)/python -c "$$PIN" > constraints.new && mv constraints.new constraints.txt
