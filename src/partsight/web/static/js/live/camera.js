// The browser's camera: opening it, capturing frames, and its error messages.

const RESOLUTION_CONSTRAINTS = { width: { ideal: 1920 }, height: { ideal: 1080 } }; // Resolves small marks.
const JPEG_QUALITY = 0.92; // Lower quality blurs the modules of small marks.
const MESSAGE_BY_ERROR_NAME = {
  NotAllowedError: "The browser was not allowed to use the camera; allow it in this site's settings and start again.",
  NotFoundError: "No camera was found; plug one in and start again.",
  NotReadableError: "Another program is using the camera; close it and start again.",
};
const canvas = document.createElement("canvas");

export async function openCamera(deviceId) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers give a live camera only over HTTPS; start the station with --certificate, or use Take a photo.");
  }
  const deviceConstraints = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
  try {
    return await navigator.mediaDevices.getUserMedia({ video: { ...RESOLUTION_CONSTRAINTS, ...deviceConstraints } });
  } catch (error) {
    throw new Error(
      MESSAGE_BY_ERROR_NAME[error.name] ?? `The camera did not open (${error.name}); plug it in again, or pick another.`,
    );
  }
}

export const listCameras = async () =>
  (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");

export async function captureFrame(video) {
  [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", JPEG_QUALITY));
  return new File([blob], "camera.jpg");
}
