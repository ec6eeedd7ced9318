package csi

import (
	"context"
	"net/http"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

const (
	maxFault  = 2000    // bytes
	maxReport = 4 << 20 // bytes, which is over 10,000 mounts
)

// claimWait is how long a request waits for a claim, before it says why there is none. Only tests change it.
var claimWait = 3 * time.Second

func (svc *Service) nodeRoutes() []route.Route {
	return []route.Route{{
		Pattern: "PUT " + nodeapi.CSIClaimsPath, Doc: "Claim a CSI volume for one of this node's allocations", For: route.Nodes, Handle: svc.claim,
	}, {
		Pattern: "PUT " + nodeapi.CSIReleasePath, Doc: "Release such a claim, or say why the volume is still mounted", For: route.Nodes, Handle: svc.release,
	}, {
		Pattern: "PUT " + nodeapi.CSIMountsPath, Doc: "Report this node's mounts after a snapshot restore", For: route.Nodes, MaxBody: maxReport, Handle: takeReport,
	}, {
		Pattern: "GET " + nodeapi.CSIClaimsPath, Doc: "Wait for a change to this node's claims", For: route.Nodes,
		Watch: func(r *route.Request) store.Topic { return nodeTopic(r.AgentName()) }, Handle: listHeld,
	}, {
		Pattern: "PUT " + nodeapi.CSIControllerPath, Doc: "Wait for calls to a controller plugin of this node", For: route.Nodes,
		MaxBody: route.UnlimitedBody, Handle: svc.controllers.offer,
	}}
}

func nodeTopic(nodeID string) store.Topic { return store.Exactly(nodeTopicPrefix + nodeID) }

// await calls try on each state in which topic has changed, until it returns other than a 409 or limit has passed.
func (svc *Service) await(ctx context.Context, limit time.Duration, topic store.Topic, try func(*store.Snapshot) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		s := svc.server.Store().Snapshot()
		err := try(s)
		if err == nil || wire.StatusOf(err) != http.StatusConflict || svc.server.Store().Wait(ctx, s, topic) != nil {
			return err
		}
	}
}

func (svc *Service) claim(r *route.Request) (any, error) {
	q := claimRequest{NodeID: r.AgentName()}
	if err := r.Decode(&q.CSIClaimRef); err != nil {
		return nil, err
	}
	var grant nodeapi.CSIGrant
	err := svc.await(r.Context(), claimWait, claims.Topic(), func(s *store.Snapshot) error {
		if claims.Get(s, claimKey(q.CSIClaimRef)) == nil {
			if _, err := q.decide(s); err != nil {
				return err
			}
			if _, err := addClaim.Run(r.Context(), r, q); err != nil {
				return err
			}
			s = svc.server.Store().Snapshot()
		}
		c := claims.Get(s, claimKey(q.CSIClaimRef))
		if c == nil || c.NodeID != q.NodeID || c.Reported {
			return errNotHere
		}
		if err := c.checkNotExcluded(s); err != nil {
			return err
		}
		if c.State != attached {
			return wire.Conflict("%s", c.explain(s))
		}
		grant = c.grant(s)
		return nil
	})
	return grant, err
}

func (svc *Service) release(r *route.Request) (any, error) {
	q := releaseRequest{NodeID: r.AgentName()}
	if err := r.Decode(&q.CSIRelease); err != nil {
		return nil, err
	}
	if len(q.Fault) > maxFault {
		return nil, wire.BadRequest("a fault may take %d bytes", maxFault)
	}
	if owesReport(r.State, q.NodeID) { // the volume may have no claim yet, and would stay attached
		return nil, wire.Conflict("a snapshot was restored, and this node has yet to report its mounts")
	}
	c := claims.Get(r.State, claimKey(q.CSIClaimRef))
	if c == nil || q.Fault != "" && q.Fault == c.Fault {
		return nil, nil
	}
	if _, err := releaseClaim.Run(r.Context(), r, q); err != nil || q.Fault != "" {
		return nil, err
	}
	// The node may be about to stop the only controller, so it waits for a detachment that goes well.
	_ = svc.await(r.Context(), detachWait, nodeTopic(q.NodeID), func(s *store.Snapshot) error {
		if c := claims.Get(s, claimKey(q.CSIClaimRef)); c != nil && c.State == detaching && c.Fault == "" {
			return wire.Conflict("not detached yet")
		}
		return nil
	})
	return nil, nil
}

func takeReport(r *route.Request) (any, error) {
	report := mountsReport{NodeID: r.AgentName()}
	if !owesReport(r.State, report.NodeID) {
		return nil, nil
	}
	if err := r.Decode(&report.Mounts); err != nil {
		return nil, err
	}
	_, err := reportMounts.Run(r.Context(), r, report)
	return nil, err
}

func listHeld(r *route.Request) (any, error) {
	held := []nodeapi.CSIHeldClaim{}
	for c := range claimsByNode.Find(r.State, r.AgentName()) {
		if c.State != detaching {
			held = append(held, nodeapi.CSIHeldClaim{CSIClaimRef: c.CSIClaimRef, ExpandTo: expandTo(c.volume(r.State))})
		}
	}
	return nodeapi.CSIClaims{Held: held, ReportMounts: owesReport(r.State, r.AgentName())}, nil
}
