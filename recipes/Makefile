# Each recipe trains for a few seconds, and fails if it has not learnt. They have an environment of their own.
PYTHON ?= python3
VENV ?= .venv
RECIPES := unet lightning_labels private_costs trainer_sentences trainer_tokens optax_classes keras_masks

.PHONY: all $(RECIPES)

all: $(RECIPES)

$(RECIPES): $(VENV)/.ready
	$(VENV)/bin/python $@.py

$(VENV)/.ready: requirements.txt ../pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --requirement requirements.txt --editable ..
	touch $@
