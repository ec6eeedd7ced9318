package kubetest

import (
	"context"
	"net"
	"net/url"
	"strings"

	"github.com/miekg/dns"
)

// resolve answers for [HOSTNAME.]SERVICE.NAMESPACE.svc.cluster.local, and knows no other name.
func (n *Node) resolve(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	question := query.Question[0]
	reply.RecursionAvailable = true
	if name, ok := strings.CutSuffix(question.Name, ".svc.cluster.local."); ok {
		for _, ip := range n.endpoints(strings.Split(name, ".")) {
			reply.Rcode = dns.RcodeSuccess
			if question.Qtype == dns.TypeA {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: ip})
			}
		}
	}
	_ = w.WriteMsg(reply)
}

func (n *Node) endpoints(labels []string) (found []net.IP) {
	var hostname string
	if len(labels) == 3 {
		hostname, labels = labels[0], labels[1:]
	}
	var service struct {
		Spec struct {
			Selector                 map[string]string
			PublishNotReadyAddresses bool
		}
	}
	if len(labels) != 2 || n.Admin.Get(context.Background(), core(labels[1], "services", labels[0]), &service) != nil {
		return nil
	}
	var selector []string
	for key, value := range service.Spec.Selector {
		selector = append(selector, key+"="+value)
	}
	var pods struct{ Items []podObject }
	if n.Admin.Get(context.Background(), core(labels[1], "pods?labelSelector="+url.QueryEscape(strings.Join(selector, ","))), &pods) != nil {
		return nil
	}
	for _, pod := range pods.Items {
		listed := service.Spec.PublishNotReadyAddresses
		for _, condition := range pod.Status.Conditions {
			listed = listed || condition.Type == "Ready" && condition.Status == "True"
		}
		if listed && pod.Status.PodIP != "" && (hostname == "" || hostname == pod.Spec.Hostname && labels[0] == pod.Spec.Subdomain) {
			found = append(found, net.ParseIP(pod.Status.PodIP))
		}
	}
	return found
}
