# `make help` lists the targets. Each one works on a fresh clone and installs what it needs.

REGISTRY ?= localhost
export REGISTRY PROFILE

.PHONY: help images etcd-images release publish manifests check test test-long test-guest demo bench bench-lab bench-clients bench-fleet bench-backup soak endurance lab reload e2e
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 14

images: ## write dist/etcd-launcher.tar, dist/etcd-controller.tar and dist/install.yaml [REGISTRY=..] [PROFILE=release|dev]
	@scripts/images

etcd-images: ## write dist/etcd-v<version>.tar for each tested etcd
	@scripts/etcd-images

release: ## write the images, the plugin, the chart, the install file and checksums to dist/release [REGISTRY=..] [ARCH=..]
	@scripts/release

publish: ## push the images and the chart in dist/release [REGISTRY=..]
	@scripts/publish

manifests: ## regenerate the install file, the CRDs, the PrometheusRule and the chart's copies of them
	@scripts/manifests

check: ## format, lint, licences, generated files, unit and model tests
	@scripts/lint
	@scripts/check

test: ## all that CI checks: the above, and the end-to-end tests on labs of their own
	@scripts/test

# Neither the environment nor a default may choose somebody's cluster or registry.
given = $(filter command,$(origin $1))
demo: ## resize a cluster under load, in the lab or in a cluster of yours [CONTEXT=.. REGISTRY=..]
	@exec scripts/demo $(if $(call given,CONTEXT),--context "$$CONTEXT") $(if $(call given,REGISTRY),--registry "$$REGISTRY") $(ARGS)

bench: ## run bench-lab, bench-fleet and bench-backup, in about 90 minutes [ARGS='--rounds 5']
bench: bench-lab bench-fleet bench-backup
	@scripts/bench-fleet $(ARGS) --sizes 5000

bench-lab: ## measure times, throughput and the launcher at rest, in the lab [ARGS=--help]
	@PROFILE=$(or $(PROFILE),release) scripts/with-lab bench $(ARGS)

bench-clients: ## measure what the Go client sees of planned operations and moves, and the gate's cost [ARGS=--help]
	@scripts/tools && scripts/last-release >/dev/null
	@cargo build --locked --quiet --profile $(or $(PROFILE),release) --workspace --bin kubectl-etcd
	@PROFILE=$(or $(PROFILE),release) ETCD='3.6 3.7' scripts/with-lab bench-clients $(ARGS)

bench-fleet: ## measure the controller with many clusters, without a lab [ARGS='--rounds 5 --sizes 10,100,1000']
	@scripts/bench-fleet $(ARGS)

bench-backup: ## measure backups and restores, without a lab [ARGS='--rounds 5 --sizes 100,1000']
	@scripts/bench-backup $(ARGS)

soak: ## run seeded random faults [FAULTS=200] [SEED=..] [ARGS=--help]
	@scripts/with-lab soak $(ARGS)

endurance: ## check that launchers leak nothing under faults, without a lab [ARGS='--minutes 60 --seed N']
	@exec scripts/endurance $(ARGS)

test-long: ## the end-to-end tests and model checks that do not fit into CI [SHARD=1/4]
	@scripts/test-long

test-guest: ## the lab and both kinds of demo on cgroup v2 under systemd, in QEMU [ARGS=--shell]
	@scripts/guest $(ARGS)

lab: ## start a lab with everything installed, and leave it running
	@scripts/start-lab

reload: ## rebuild, and install into the running lab
	@scripts/reload

e2e: ## run end-to-end tests on the running lab [ARGS='name filters']
	@scripts/e2e $(ARGS)
