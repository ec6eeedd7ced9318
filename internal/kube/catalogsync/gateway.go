package catalogsync

import (
	"fmt"

	"muster/internal/auth/kubename"
	"muster/internal/consul/catalog"
	"muster/internal/kube/inject"
)

// Gateways are the chart's ingress gateways.
type Gateways struct {
	Namespace string
	Accounts  map[string]string // the service account of each, by its name
}

// nameOf returns the gateway that a pod is an instance of, or "". The account decides, as it does for the gateway's login.
func (g Gateways) nameOf(pod *inject.Pod) string {
	if pod.Meta.Namespace != g.Namespace {
		return ""
	}
	for name, account := range g.Accounts {
		if account == pod.Spec.ServiceAccountName {
			return name
		}
	}
	return ""
}

// checkOther refuses a gateway's name for anything else.
func (g Gateways) checkOther(service string) error {
	if _, taken := g.Accounts[kubename.Fold(service)]; taken {
		return fmt.Errorf("the name %q is an ingress gateway's", service)
	}
	return nil
}

func (desired *desiredState) addGateway(name string, pod *inject.Pod) error {
	instance, err := describe(podKind, pod.Meta)
	instance.Kind = catalog.IngressKind
	instance.ID = "gateway_" + pod.Meta.Namespace + "_" + pod.Meta.Name
	instance.Service = name
	instance.Address = pod.Status.PodIP
	instance.Port = inject.GatewayPort
	instance.Meta["pod-name"] = pod.Meta.Name
	desired.add(sourceOf("pod", pod.Meta), instance, readiness(pod), err)
	return err
}
