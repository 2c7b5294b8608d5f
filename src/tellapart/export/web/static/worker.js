// Decode images and run the model in a Web Worker, so that the page stays responsive.

import { decidePrediction } from "./decision.js";
import { preprocessFile, preprocessFrame } from "./decode.js";
import { InferenceSession, Tensor, env } from "./onnxruntime.js";

let config;
let session;

async function downloadAsset({ url, byteCount }, reportBytes) {
  // Revalidated, so that a copy from an unfinished upload does not stay in the HTTP cache.
  const response = await fetch(url, { cache: "no-cache" });
  if (!response.ok) throw new Error(`The server answered ${url} with HTTP ${response.status}.`);
  const content = new Uint8Array(byteCount);
  const reader = response.body.getReader();
  let offset = 0;
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    if (offset + chunk.value.length <= byteCount) content.set(chunk.value, offset);
    offset += chunk.value.length;
    reportBytes(chunk.value.length);
  }
  if (offset !== byteCount) {
    throw new Error(`${url} has ${offset} bytes, not ${byteCount}. Upload the app again.`);
  }
  return content;
}

async function loadModel(modelConfig) {
  config = modelConfig;
  const assets = [config.wasm, config.model];
  let receivedBytes = 0;
  const reportBytes = (byteCount) => {
    receivedBytes += byteCount;
    postMessage({ progress: receivedBytes / (config.wasm.byteCount + config.model.byteCount) });
  };
  const [wasm, model] = await Promise.all(assets.map((asset) => downloadAsset(asset, reportBytes)));
  env.wasm.wasmBinary = wasm;
  env.wasm.numThreads = 1; // Threads need HTTP headers that most static hosts cannot set.
  env.logLevel = "error";
  session = await InferenceSession.create(model, { logSeverityLevel: 3 });
}

async function classifyImage(source) {
  const startTime = performance.now();
  const preprocess = source instanceof Blob ? preprocessFile : preprocessFrame;
  const { pixels, preview } = await preprocess(source, config);
  const input = new Tensor("uint8", pixels, [1, config.size, config.size, 3]);
  const outputs = {};
  for (const [name, tensor] of Object.entries(await session.run({ pixels: input }))) {
    outputs[name] = { data: tensor.data, shape: tensor.dims.slice(1) };
  }
  const prediction = decidePrediction(outputs, config);
  return { ...prediction, preview, milliseconds: performance.now() - startTime };
}

const METHODS = { loadModel, classifyImage };

onmessage = async ({ data: { method, argument } }) => {
  try {
    const result = await METHODS[method](argument);
    postMessage({ result }, result?.preview ? [result.preview] : []);
  } catch (error) {
    postMessage({ error: error.message ?? String(error) });
  }
};
