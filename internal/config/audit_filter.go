package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"muster/internal/auth/audit"
)

// maxAuditEndpoints bounds the endpoints of all filters, each of which is tried on every request.
const maxAuditEndpoints = 1024

// Nomad writes a line at each of these stages. Muster's one line is that of the second.
const (
	stageReceived = "OperationReceived"
	stageComplete = "OperationComplete"
)

var auditOperations = []string{"*", "GET", "HEAD", "PUT", "POST", "PATCH", "DELETE", "OPTIONS"}

type auditFilter struct {
	Type                          string
	Endpoints, Stages, Operations []string
}

// addAuditFilters checks a block's filters, and adds those that can match to the log's.
func (b *builder) addAuditFilters(block auditBlock) {
	for _, name := range slices.Sorted(maps.Keys(block.Filter)) {
		f := block.Filter[name]
		b.checkAuditFilter(name, f)
		switch {
		case b.Audit == nil:
			b.warn(b.filterOrigin(), "audit.filter %.100q is ignored without audit.enabled", name)
		case len(f.Endpoints) == 0 || len(f.Stages) == 0 || len(f.Operations) == 0:
			b.warn(b.filterOrigin(), `audit.filter %.100q is ignored, since it matches nothing: it needs endpoints, stages and operations, each of which may be ["*"]`, name)
		case !hasFold(f.Stages, "*") && !hasFold(f.Stages, stageComplete):
			b.warn(b.filterOrigin(), "audit.filter %.100q is ignored: a request has one line, that of the stage %s", name, stageComplete)
		default:
			b.AuditFilters = append(b.AuditFilters, audit.Filter{Endpoints: f.Endpoints, Operations: f.Operations})
		}
	}
	endpoints := 0
	for _, f := range b.AuditFilters {
		endpoints += len(f.Endpoints)
	}
	b.require("audit.filter.endpoints", endpoints <= maxAuditEndpoints, "has %d entries in all filters, and the limit is %d", endpoints, maxAuditEndpoints)
}

func (b *builder) checkAuditFilter(name string, f auditFilter) {
	if !strings.EqualFold(f.Type, "HTTPEvent") {
		b.fail(b.filterOrigin(), `audit.filter.type of %.100q must be "HTTPEvent", not %.100q`, name, f.Type)
	}
	for _, endpoint := range f.Endpoints {
		isPath := (strings.HasPrefix(endpoint, "/") || strings.HasPrefix(endpoint, "*")) && !strings.Contains(endpoint, "?")
		b.require("audit.filter.endpoints", isPath, "of %.100q has %.100q: give a path without a query, such as /v1/metrics", name, endpoint)
	}
	for _, stage := range f.Stages {
		b.require("audit.filter.stages", hasFold([]string{"*", stageReceived, stageComplete}, stage), "of %.100q has %.100q: use %s, %s or *", name, stage, stageReceived, stageComplete)
	}
	for _, operation := range f.Operations {
		b.require("audit.filter.operations", hasFold(auditOperations, operation), "of %.100q has %.100q: use one of %s", name, operation, strings.Join(auditOperations, ", "))
	}
}

// filterOrigin stands for the place of the last filter, as auditOrigin does for a sink.
func (b *builder) filterOrigin() origin {
	return cmp.Or(b.origin("audit.filter.type"), b.origin("audit.filter.endpoints"), b.origin("audit.enabled"))
}

func hasFold(list []string, word string) bool {
	return slices.ContainsFunc(list, func(have string) bool { return strings.EqualFold(have, word) })
}
