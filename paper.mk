# make paper: fit the paper's detector, and train, score and export its six variants.
# After a kill it goes on where it stopped. For other data or sizes, name another PAPER_OUT.
PAPER_OUT ?= build/paper
PAPER_DATA ?= data
PAPER_PHOTOS ?= $(PAPER_DATA)/train/photos
PAPER_BOXES ?= $(PAPER_DATA)/train/instances.json.gz
PAPER_CAPTIONS ?= $(PAPER_DATA)/train/captions.json
PAPER_TEST_PHOTOS ?= $(PAPER_DATA)/val/photos
PAPER_TEST_CAPTIONS ?= $(PAPER_DATA)/val/captions.json

# These suit two CPU cores. The paper's decoder is 1000 wide, and its SGD needs a longer run.
PAPER_IMAGE_SIZE ?= 256
PAPER_PROPOSALS ?= 50
PAPER_DETECTOR_PHOTOS ?= 7000
PAPER_DETECTOR_PASSES ?= 4
PAPER_CAPTIONED_PHOTOS ?= 12000
PAPER_PASSES ?= 6
PAPER_OPTIMISER ?= adamw
PAPER_HIDDEN ?= 256
PAPER_WORDS ?= 2000
PAPER_GATE_PHOTOS ?= 48
# The full model is exported in each of these, and the other variants in fp32.
PAPER_PRECISIONS ?= fp32 fp16 int8
PAPER_OTHER_VARIANTS ?= GloFeat LocAtt GloLocAtt GloLocAttEmb GloLocAttEmb+OneDrop
# More options for gla-train --fit-detector, gla-bench paper and gla-export.
PAPER_DETECTOR_FLAGS ?=
PAPER_BENCH_FLAGS ?=
PAPER_EXPORT_FLAGS ?=
# The virtual environment to make first. Empty it if BIN names one of your own.
PAPER_ENVIRONMENT ?= .venv/dev

.PHONY: paper
paper: $(PAPER_PRECISIONS:%=$(PAPER_OUT)/bundle-%) $(PAPER_OTHER_VARIANTS:%=$(PAPER_OUT)/others/%)

$(PAPER_OUT)/detector.safetensors: | $(PAPER_ENVIRONMENT)
	$(BIN)/gla-train --fit-detector --boxes '$(PAPER_BOXES)' --photos '$(PAPER_PHOTOS)' \
	    --image-size $(PAPER_IMAGE_SIZE) --proposals $(PAPER_PROPOSALS) \
	    --most-photos $(PAPER_DETECTOR_PHOTOS) --photo-passes $(PAPER_DETECTOR_PASSES) \
	    -o $@ $(PAPER_DETECTOR_FLAGS)

$(PAPER_OUT)/tables.json: | $(PAPER_OUT)/detector.safetensors
	$(BIN)/gla-bench paper --captions '$(PAPER_CAPTIONS)' --photos '$(PAPER_PHOTOS)' \
	    --test-captions '$(PAPER_TEST_CAPTIONS)' --test-photos '$(PAPER_TEST_PHOTOS)' \
	    --encoder vgg16-frcnn --detector $| --proposals $(PAPER_PROPOSALS) \
	    --most-photos $(PAPER_CAPTIONED_PHOTOS) --photo-passes $(PAPER_PASSES) --batch-size 32 \
	    --optimiser $(PAPER_OPTIMISER) --hidden $(PAPER_HIDDEN) --words $(PAPER_WORDS) \
	    -o $(PAPER_OUT)/variants --json $@ --html $(PAPER_OUT)/tables.html $(PAPER_BENCH_FLAGS)

# The parity check runs each photo several times, so it gets only the first few.
$(PAPER_OUT)/gate-photos: | $(PAPER_OUT)/tables.json
	mkdir -p $@.partial
	find -L '$(PAPER_TEST_PHOTOS)' -type f | sort | head -n $(PAPER_GATE_PHOTOS) \
	    | while read -r photo; do cp -f "$$photo" $@.partial || exit; done
	mv $@.partial $@

$(PAPER_OUT)/bundle-%: | $(PAPER_OUT)/gate-photos
	$(BIN)/gla-export $(PAPER_OUT)/variants/GloLocAttEmb+TwoDrop --precision $* --photos $| \
	    -o $@ $(PAPER_EXPORT_FLAGS)

$(PAPER_OUT)/others/%: | $(PAPER_OUT)/tables.json
	$(BIN)/gla-export $(PAPER_OUT)/variants/$* -o $@ $(PAPER_EXPORT_FLAGS)
