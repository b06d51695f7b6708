// three.min.js is three.js 0.188.0 (MIT: three.LICENSE), cut down to what viewer.js uses. To make it again:
//   npm install three@0.188.0 esbuild
//   npx esbuild three.entry.js --bundle --minify --global-name=THREE --legal-comments=none --outfile=three.min.js
export {
  BufferAttribute,
  BufferGeometry,
  DoubleSide,
  LineSegments,
  Mesh,
  OrthographicCamera,
  Points,
  Raycaster,
  Scene,
  ShaderMaterial,
  Vector3,
  WebGLRenderer,
} from "three";
