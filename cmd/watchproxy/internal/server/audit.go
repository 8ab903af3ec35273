package server

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/auditfile"
)

// openAuditLog returns nil if there is to be none.
func openAuditLog(path string, registry prometheus.Registerer) (*auditfile.File, error) {
	lost := promauto.With(registry).NewCounter(prometheus.CounterOpts{
		Name: "watchproxy_audit_events_lost_total", Help: "Events that could not be written to --audit-log-path.",
	})
	if path == "" {
		return nil, nil
	}
	return auditfile.Open(path, lost)
}

// followAuditLog opens the file again after a rotation, and tells the subject while it can't be written.
func followAuditLog(ctx context.Context, file *auditfile.File, s *subject) {
	wait.UntilWithContext(ctx, func(context.Context) { s.report(file.Refresh()) }, s.server.Options.ReloadInterval)
}
