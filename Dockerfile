FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
# The commit that `muster version` names: --build-arg REVISION=$(packaging/revision)
ARG REVISION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
        -ldflags="-s -X muster/internal/lib/version.revision=$REVISION" -o /image/bin/muster ./cmd/muster \
    && ln -s muster /image/bin/consul \
    && install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && mkdir /empty

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=100:1000 /empty /tmp
COPY --from=build --chown=100:1000 /empty /var/lib/muster
ENV PATH=/bin
# A number, so that the kubelet can tell that it is not root. Any other ID works too.
USER 100:1000
ENTRYPOINT ["muster"]
