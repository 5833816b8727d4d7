// Run a model from Node.js, with a stock MessagePack library and nothing but docs/protocol.md.
//
//     npm install
//     node client.mjs tcp://127.0.0.1:7700 MODEL.tflite INPUT.bin...

import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { decodeMultiStream, encode } from "@msgpack/msgpack";

const ARRAYS = { uint8: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, float32: Float32Array };

const [address, modelFile, ...inputFiles] = process.argv.slice(2);
const url = new URL(address);
const socket = connect(url.protocol === "unix:" ? url.pathname : { host: url.hostname, port: url.port });
const pending = new Map();
let nextId = 0;

function call(method, params) {
  const id = nextId++;
  socket.write(encode([0, id, method, [params]]));
  return new Promise((resolve, reject) => pending.set(id, { resolve, reject }));
}

async function receive() {
  for await (const message of decodeMultiStream(socket)) {
    if (message[0] === 1) {
      const [, id, error, result] = message;
      const { resolve, reject } = pending.get(id);
      pending.delete(id);
      error ? reject(new Error(`${error.status}: ${error.message}`)) : resolve(result);
    } else if (message[1] === "step") {
      const [, step] = message[2];
      console.error(`step ${step.index} on ${step.device}: ${step.time_on_device_us} us`);
    }
  }
  throw new Error("the server closed the connection");
}

async function run() {
  await call("hello", { token: process.env.NNLOOP_TOKEN ?? null });
  const { model, inputs } = await call("prepare", { tflite: readFileSync(modelFile) });
  const tensors = inputs.map(({ dtype, shape }, i) => ({ dtype, shape, data: readFileSync(inputFiles[i]) }));
  const { outputs } = await call("execute", { model, inputs: tensors, stream: true });
  // The bytes are copied, because a typed array must be aligned.
  const values = outputs.map(({ dtype, data }) => Array.from(new ARRAYS[dtype](Uint8Array.from(data).buffer)));
  console.log(JSON.stringify(values));
}

await Promise.race([run(), receive()]);
socket.end();
