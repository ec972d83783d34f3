# `make image` builds the same image without a container engine.
# Here: docker build --build-arg VERSION=v1.0.0 -t NAME .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make roots
ARG TARGETARCH
RUN make notices ARCH="$TARGETARCH"
ARG VERSION=devel
ARG FIPS=0
RUN GOARCH="$TARGETARCH" make daemon VERSION="$VERSION" FIPS="$FIPS"

FROM scratch
COPY --from=build /src/bin/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/bin/aws-encryption-provider-NOTICES.txt /usr/share/licenses/aws-encryption-provider/aws-encryption-provider-NOTICES.txt
# Existing manifests name the daemon at either path.
COPY --from=build /src/bin/aws-encryption-provider /aws-encryption-provider
COPY --from=build /src/bin/aws-encryption-provider /usr/bin/aws-encryption-provider
# Existing manifests mount credentials at /root/.aws, and a socket folder that root owns.
USER 0:0
ENV HOME=/root
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
EXPOSE 8083/tcp
ENTRYPOINT ["/aws-encryption-provider"]
