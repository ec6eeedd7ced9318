package setup

import (
	"context"
	"time"

	"muster/internal/lib/kubeapi"
)

type subject struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	kubeapi.Meta
}

type event struct {
	Metadata kubeapi.Meta `json:"metadata"`
	About    subject      `json:"involvedObject"`
	Type     string       `json:"type"`
	Reason   string       `json:"reason"`
	Message  string       `json:"message"`
	From     string       `json:"reportingComponent"`
	First    time.Time    `json:"firstTimestamp"`
	Last     time.Time    `json:"lastTimestamp"`
}

// event records a warning where kubectl shows it, even after ctx has ended.
func (p *pass) event(ctx context.Context, reason, message string) {
	now := time.Now()
	e := event{
		Metadata: kubeapi.Meta{GenerateName: p.Name + "-init."},
		About:    subject{"v1", "Pod", kubeapi.Meta{Namespace: p.Namespace, Name: p.Pod.Name, UID: p.Pod.UID}},
		Type:     "Warning",
		Reason:   reason,
		Message:  message,
		From:     "muster-init",
		First:    now,
		Last:     now,
	}
	if err := p.kube.Create(context.WithoutCancel(ctx), "/api/v1/namespaces/"+p.Namespace+"/events", e, nil); err != nil {
		p.report.Warnf("Warning: no Event was recorded: %v", err)
	}
}

// warn reports a problem that does not stop the run.
func (p *pass) warn(ctx context.Context, reason, message string) {
	p.report.Warnf("Warning: %s", message)
	p.event(ctx, reason, message)
}
