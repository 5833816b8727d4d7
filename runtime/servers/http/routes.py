"""The endpoints of the Open Inference Protocol."""

import time

import trio

from ....protocol.results import Result
from ....protocol.status import ErrorStatus, NNLoopError, invalid
from ...sandbox import Owner
from ..service import Served, Service, explained, shutting_down
from .codec import JSON_LENGTH, Reply, decode_inference, encode_inference, error_reply, json_reply, model_metadata
from .exchange import ClientGone, Exchange
from .metrics import Metrics


class Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._metrics = Metrics(service)

    async def answer(self, exchange: Exchange, owner: Owner) -> None:
        try:
            reply = await self._route(exchange, owner)
        except ClientGone:
            raise
        except Exception as error:
            reply = error_reply(explained(error))
        exchange.share.charge_unsent(len(reply.body))
        try:
            await exchange.reply(reply)
        finally:
            exchange.share.charge_unsent(0)

    async def _route(self, exchange: Exchange, owner: Owner) -> Reply:
        service = self._service
        match exchange.method, exchange.path.strip("/").split("/"):
            case "GET", ["v2", "health", "live"]:
                return json_reply({"live": True})
            case "GET", ["v2", "health", "ready"]:
                return self._readiness()
            case _ if not service.accepts(exchange.token):
                reply = error_reply(invalid("this server needs its token, as `Authorization: Bearer TOKEN`"), 401)
                return reply.with_header("www-authenticate", "Bearer")
            case "GET", ["v2"]:
                return json_reply({"name": "nnloop", "version": service.version, "extensions": ["binary_tensor_data"]})
            case "GET", ["metrics"]:
                return self._metrics.scrape()
            case _, ["v2", "models", name, "versions", "1", *action] | ["v2", "models", name, *action]:
                return await self._route_model(exchange, owner, name, action)
        return _not_found(exchange)

    async def _route_model(self, exchange: Exchange, owner: Owner, name: str, action: list[str]) -> Reply:
        try:
            served = self._service.named(name)
        except NNLoopError as error:
            return error_reply(error, 404)
        match exchange.method, action:
            case "POST", ["infer"]:
                return await self._infer(exchange, owner, name, served)
            case "GET", ["ready"]:
                return self._readiness(name=name)
            case "GET", []:
                return json_reply(model_metadata(name, served.model.inputs, served.model.outputs))
        return _not_found(exchange)

    def _readiness(self, **fields: str) -> Reply:
        health = self._service.health()
        answer = {**fields, "ready": health["ready"], "degraded": health["degraded"]}
        return json_reply(answer, 200 if health["ready"] else 503)

    async def _infer(self, exchange: Exchange, owner: Owner, name: str, served: Served) -> Reply:
        if self._service.draining:
            raise shutting_down()
        body = await exchange.read_body()
        size = len(body) + served.output_bytes
        inference = decode_inference(body, exchange.headers.get(JSON_LENGTH), served.model.outputs)
        del body
        outcomes: list[Result | NNLoopError] = []

        def on_done(scope: trio.CancelScope, outcome: Result | NNLoopError) -> None:
            exchange.share.retire(size)
            outcomes.append(outcome)
            scope.cancel()

        exchange.share.admit(size)
        started = time.perf_counter()
        with trio.CancelScope() as scope:
            request = served.model.submit(
                inference.inputs, on_done, scope, owner, inference.timeout, inference.priority
            )
            if request is not None:
                await exchange.wait_for_disconnect()
                request.cancel()
                raise ClientGone
        self._metrics.latency.labels(name).observe(time.perf_counter() - started)
        if isinstance(outcomes[0], NNLoopError):
            raise (
                shutting_down()
                if self._service.draining and outcomes[0].status is ErrorStatus.CANCELLED
                else outcomes[0]
            )
        return encode_inference(name, inference, served.model.outputs, outcomes[0])


def _not_found(exchange: Exchange) -> Reply:
    return error_reply(invalid(f"there is no {exchange.method} {exchange.path:.200}"), 404)
